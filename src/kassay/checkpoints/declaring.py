"""`kassay.checkpoint`, for kernels that cannot be rewritten. Outside `bisect` it does nothing."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

T = TypeVar("T")

_LISTENERS: list[Callable[[str, Any], object]] = []


def checkpoint(name: str, tensor: T) -> T:
    """Offer an intermediate tensor to `kassay bisect`, and return it.

    The golden and the custom op must offer the same names in the same order. A name that a loop offers again and
    again stands for the tiles of one tensor.
    """
    if not isinstance(name, str):
        raise TypeError(f"kassay.checkpoint takes a name and then a tensor, but the name is a {type(name).__name__}.")
    if _LISTENERS:
        _LISTENERS[-1](name, tensor)
    return tensor


@contextmanager
def listening(listener: Callable[[str, Any], object]) -> Iterator[None]:
    _LISTENERS.append(listener)
    try:
        yield
    finally:
        _LISTENERS.pop()
