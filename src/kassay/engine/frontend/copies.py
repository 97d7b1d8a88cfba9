"""Catch launches on whatever device Triton drives, and make kernels from changed copies of their source."""

import inspect
import linecache
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from unittest.mock import patch

import triton
from triton.runtime.jit import JITFunction

from kassay.results import SourceLine

Grid = tuple[int, ...]
Handler = Callable[[Any, Grid, tuple[Any, ...], dict[str, Any], Callable[[], Any]], Any]
"""Takes the kernel, its grid, its arguments, its keywords, and a function that makes the launch."""


@contextmanager
def catching(handler: Handler) -> Iterator[None]:
    """It lies beneath autotuners and heuristics, so the keywords hold what they chose."""
    original = JITFunction.run

    def run(kernel: Any, *args: Any, grid: Any, warmup: bool, **kwargs: Any) -> Any:
        if warmup:
            return original(kernel, *args, grid=grid, warmup=True, **kwargs)
        sizes = tuple(grid(arguments_of(kernel, args, kwargs)) if callable(grid) else grid)
        return handler(kernel, sizes, args, kwargs, lambda: original(kernel, *args, grid=sizes, warmup=False, **kwargs))

    with patch.object(JITFunction, "run", run):
        yield


def arguments_of(kernel: Any, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> dict[str, Any]:
    defaults = {each.name: each.default for each in kernel.params if each.has_default}
    return {**defaults, **dict(zip(kernel.arg_names, args, strict=False)), **kwargs}


def is_kernel(value: object) -> bool:
    """Whether it is a Triton function outside Triton's own library."""
    return isinstance(value, JITFunction) and not value.fn.__module__.startswith("triton.")


def text_of(kernel: Any) -> tuple[str, SourceLine]:
    """Its source from `def` on, and where that stands."""
    lines, first = inspect.getsourcelines(kernel.fn)
    return kernel.src, SourceLine(kernel.fn.__code__.co_filename, first + len(lines) - len(kernel.src.splitlines()))


def scope_of(kernel: Any) -> dict[str, Any]:
    return {**kernel.fn.__globals__, **inspect.getclosurevars(kernel.fn).nonlocals}


def rebuilt(kernel: Any, text: str, path: Path, names: Mapping[str, Any]) -> Any:
    """A function like `kernel` from `text`, saved as `path` on the lines of the original. It also sees `names`."""
    text = "\n" * (text_of(kernel)[1].line - 1) + text
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, encoding="utf-8")
    linecache.checkcache(str(path))
    scope, made = {**scope_of(kernel), **names}, dict[str, Any]()
    exec(compile(text, path, "exec"), scope, made)
    flags = ("do_not_specialize", "do_not_specialize_on_alignment")
    options = {flag: chosen for flag in flags if (chosen := [x.name for x in kernel.params if getattr(x, flag, False)])}
    return triton.jit(*made.values(), debug=kernel.debug, noinline=kernel.noinline, **options)
