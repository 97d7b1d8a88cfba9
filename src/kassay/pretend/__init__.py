"""Host code made to see a GPU, while every tensor really stays on the CPU."""

from kassay.pretend.pretence import gpu, is_pretending

__all__ = ["gpu", "is_pretending"]
