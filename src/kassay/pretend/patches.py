"""Attributes of other modules that are replaced while a GPU is pretended."""

import functools
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from types import ModuleType
from typing import Any, NamedTuple

from kassay.pretend import state

_INHERITED = object()


class Patch(NamedTuple):
    owner: object
    name: str
    value: object


@contextmanager
def applied(patches: Iterable[Patch]) -> Iterator[None]:
    undo = []
    try:
        for owner, name, value in patches:
            undo.append(Patch(owner, name, vars(owner).get(name, _INHERITED)))
            setattr(owner, name, value)
        yield
    finally:
        for owner, name, value in reversed(undo):
            if value is _INHERITED:
                delattr(owner, name)
            else:
                setattr(owner, name, value)


def stand_in(original: Callable[..., Any], pretended: Callable[..., Any]) -> Callable[..., Any]:
    """A module that imports the result by name keeps it for good, so it turns back into the original afterwards."""

    @functools.wraps(original)
    def call(*args: Any, **kwargs: Any) -> Any:
        return (pretended if state.OPEN else original)(*args, **kwargs)

    return call


def wrapping(owner: object, name: str, around: Callable[..., Any]) -> Patch:
    """Replace a function by `around(original, *args, **kwargs)`."""
    original = getattr(owner, name)
    return Patch(owner, name, stand_in(original, functools.partial(around, original)))


def replacing(package: ModuleType, replacements: Mapping[str, object]) -> Iterator[Patch]:
    """Replace functions and classes of a package, there and in each submodule that holds them too.

    A name that this version of the package lacks is passed over.
    """
    submodules = [module for name, module in list(sys.modules.items()) if name.startswith(f"{package.__name__}.")]
    for name, value in replacements.items():
        if (original := getattr(package, name, None)) is None:
            continue
        if isinstance(value, StandInClass):
            value.original = original
        elif callable(value):
            value = stand_in(original, value)
        holders = [module for module in submodules if vars(module).get(name) is original]
        yield from (Patch(owner, name, value) for owner in (package, *holders))


class StandInClass(type):
    """Makes instances of the class that it stands in for once no GPU is pretended."""

    original: Any

    def __call__(cls, *args: Any, **kwargs: Any) -> Any:
        return super().__call__(*args, **kwargs) if state.OPEN else cls.original(*args, **kwargs)


def returning(value: object) -> Callable[..., object]:
    return lambda *args, **kwargs: value


ignore = returning(None)
