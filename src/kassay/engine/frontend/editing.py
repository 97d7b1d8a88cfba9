"""Run Triton functions with one line of their source changed."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any
from unittest.mock import patch

from triton.runtime.jit import JITFunction


def jit_functions(objects: Sequence[object]) -> list[Any]:
    return [each for each in objects if issubclass(type(each), JITFunction) and "pre_run_hooks" in vars(each)]


@contextmanager
def edited(functions: Sequence[Any], chosen: Any, number: int, text: str) -> Iterator[None]:
    """Put `text` on a line of `chosen`, counted from 0 at its `def`. Those `functions` that call it compile anew."""
    original = chosen.src
    lines = original.split("\n")
    lines[number] = lines[number][: -len(lines[number].lstrip())] + text.lstrip()
    stale = [chosen]
    for function in stale:
        mention = re.compile(rf"\b{re.escape(function.fn.__name__)}\b")
        stale += [each for each in functions if each not in stale and mention.search(each.src)]
    with ExitStack() as stack:
        for function in stale:
            stack.enter_context(patch.multiple(function, hash=None, **_empty_cache(function)))
        update = getattr(chosen, "_unsafe_update_src", partial(setattr, chosen, "src"))
        update("\n".join(lines))
        stack.callback(update, original)
        yield


def _empty_cache(function: Any) -> dict[str, Any]:
    if hasattr(function, "device_caches"):
        return {"device_caches": defaultdict(function.create_binder)}
    return {"cache": defaultdict(dict)}  # Builds that descend from Triton 3.2.
