"""Host code made to see a GPU, while every tensor really stays on the CPU."""

from kassay.pretend.pretence import gpu

__all__ = ["gpu"]
