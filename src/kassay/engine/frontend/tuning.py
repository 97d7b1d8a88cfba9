"""Autotuning by the session's choice instead of by the clock.

Libraries subclass `Autotuner` and replace its `run`, but all of them call `prune_configs` when they meet a new key. So
the tuning happens there, and the winner is the only config that is left.
"""

import linecache
import sys
from collections import defaultdict
from collections.abc import Callable, Mapping
from itertools import count, takewhile
from math import inf
from typing import Any

import triton
from triton.compiler.errors import CompileTimeAssertionFailure
from triton.runtime.autotuner import Autotuner

from kassay.engine.frontend.sessions import OPEN, Patches, current
from kassay.results import SourceLine

_TIMINGS = (1.0, 1.0, 1.0)
_TIMES_A_LONE_CONFIG = tuple(int(part) for part in triton.__version__.split(".")[:2]) < (3, 8)


def tuner_patches() -> Patches:
    prune, bench = Autotuner.prune_configs, Autotuner._bench

    def prune_configs(tuner: Any, kwargs: Mapping[str, Any]) -> list[Any]:
        configs = prune(tuner, kwargs)
        # `run` is given this keyword and `warmup` is not.
        return [_tune(tuner, configs, kwargs, bench)] if configs and "warmup" in kwargs else configs

    yield Autotuner, "prune_configs", prune_configs
    yield Autotuner, "_bench", lambda *args, **kwargs: list(_TIMINGS)
    yield Autotuner, "do_bench", _hiding("do_bench", lambda tuner: _launch_twice)
    yield Autotuner, "pre_hook", _hiding("pre_hook", _reset_hook)
    yield Autotuner, "cache_results", _hiding("cache_results", lambda tuner: False)
    yield Autotuner, "cache", _hiding("cache", lambda tuner: OPEN[-1].caches.setdefault(tuner, {}))


def library_patches(module: str) -> Patches:
    """flag-gems' `LibEntry` keeps each kernel that a tuner chose, and relaunches it without asking the tuner."""
    if entry := getattr(sys.modules.get(module), "LibEntry", None):
        kernels = _hiding("kernel_cache", lambda owner: OPEN[-1].caches.setdefault(owner, defaultdict(dict)))
        yield entry, "kernel_cache", kernels


def _hiding(name: str, get: Callable[[Any], object]) -> property:
    """Hides an instance's attribute from readers. What is assigned meanwhile is there when the property is gone."""
    return property(get, lambda owner, value: vars(owner).update({name: value}))


def _reset_hook(tuner: Any) -> object:
    """A call that finds its config in the cache resets nothing."""
    return vars(tuner)["pre_hook"] if current().options.tuning_runs else lambda *args, **kwargs: None


def _launch_twice(launch: Callable[[], None], quantiles: object) -> list[float]:
    """The second launch shows whether launches pile up in an output."""
    launch()
    launch()
    return list(_TIMINGS)


def _tune(tuner: Any, configs: list[Any], kwargs: Mapping[str, Any], bench: Callable[..., list[float]]) -> Any:
    session, distinct = current(), dict[str, Any]()
    for config in configs:
        distinct.setdefault(", ".join(f"{name}={value}" for name, value in config.kwargs.items()), config)
    line = _decorator_line(tuner)
    session.tuned[line] = tuple(dict.fromkeys((*session.tuned.get(line, ()), *distinct)))
    candidates = list(distinct.values())
    first = session.options.config_index % len(candidates)
    preferred = candidates[first:] + candidates[:first]
    # A real tuner passes over a config that fails a static assertion. If all do, the launch raises the error.
    if not (session.options.tuning_runs and (_TIMES_A_LONE_CONFIG or len(configs) > 1)):
        return next((config for config in preferred if _compiles(tuner, config, kwargs)), preferred[0])
    arguments = list(tuner.nargs.values())
    ran = [config for config in candidates if bench(tuner, *arguments, config=config, **kwargs)[0] < inf]
    winner = next((config for config in preferred if config in ran), preferred[0])
    # From 3.8 on, Triton does not reset the outputs when one config is left.
    if not _TIMES_A_LONE_CONFIG:
        tuner.pre_hook({**tuner.nargs, **kwargs, **winner.all_kwargs()}, reset_only=True)
    return winner


def _compiles(tuner: Any, config: Any, kwargs: Mapping[str, Any]) -> bool:
    given = {**kwargs, **config.all_kwargs(), "warmup": True}
    # The hook may set a descriptor's block shape, which is part of the kernel's signature.
    if config.pre_hook is not None and any(hasattr(each, "block_shape") for each in (tuner.nargs | given).values()):
        config.pre_hook(tuner.nargs | given)
    try:
        tuner.fn.run(*tuner.nargs.values(), **given)
    except CompileTimeAssertionFailure:
        return False
    return True


def _decorator_line(tuner: Any) -> SourceLine:
    """The kernel's first line stands in if its tuner is not one of its decorators."""
    file, first = tuner.base_fn.__code__.co_filename, tuner.base_fn.__code__.co_firstlineno
    lines = (linecache.getline(file, number) for number in count(first))
    decorators = takewhile(lambda text: text and not text.lstrip().startswith("def "), lines)
    found = (number for number, text in enumerate(decorators, first) if text.lstrip()[:1] == "@" and "tune" in text)
    return SourceLine(file, next(found, first))
