"""For another vendor's accelerator on the engine, under the entry point group `kassay.guests`. It imports no torch."""

from kassay.guests import Guest
from kassay.targets import Target

__all__ = ["Guest", "Target"]
