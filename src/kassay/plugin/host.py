"""For `Guest.host`: what host code sees of a pretended accelerator."""

from kassay.errors import KernelError
from kassay.frames import calling_lines, is_users
from kassay.pretend.naming import called
from kassay.pretend.patches import Patch, applied, ignore, returning, wrapping
from kassay.results import Finding, Verdict

__all__ = [
    "Finding",
    "KernelError",
    "Patch",
    "Verdict",
    "applied",
    "called",
    "calling_lines",
    "ignore",
    "is_users",
    "returning",
    "wrapping",
]
