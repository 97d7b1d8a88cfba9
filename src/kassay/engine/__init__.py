"""Triton on the CPU."""

import importlib.util
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from kassay.engine.session import EngineOptions, Session
from kassay.errors import UsageError

__all__ = ["EngineOptions", "Session", "preload", "running"]

# The first sends launches to Triton's interpreter, and the second leaves findings without lines.
_UNWANTED_VARIABLES = ("TRITON_INTERPRET", "TRITON_DISABLE_LINE_INFO")
_PRELOADED = (
    "kassay.engine.frontend.hooks",
    "kassay.engine.runtime.launch",
    "triton.compiler.code_generator",
)


@contextmanager
def running(options: EngineOptions) -> Iterator[Session]:
    """Run every Triton launch on the engine. Sessions nest, and the innermost one sees a launch."""
    session = Session(options)
    if importlib.util.find_spec("triton") is None:
        yield session
        return
    with _variables_unset():
        from kassay.engine.frontend.hooks import hooked

        with hooked(session):
            yield session


def preload() -> None:
    """Do what a first launch would do once, so that forked processes share it. It starts no thread."""
    if importlib.util.find_spec("triton") is None:
        return
    # Triton's own library is made of interpreted functions if it is imported with TRITON_INTERPRET set.
    with _variables_unset(), suppress(UsageError):  # A session says what is wrong with this Triton.
        for name in _PRELOADED:
            importlib.import_module(name)
        importlib.import_module(_PRELOADED[0]).front_end()
    from kassay.engine.runtime.machine import generator_digest

    generator_digest()


@contextmanager
def _variables_unset() -> Iterator[None]:
    before = {name: os.environ.pop(name) for name in _UNWANTED_VARIABLES if name in os.environ}
    try:
        yield
    finally:
        for name in _UNWANTED_VARIABLES:
            os.environ.pop(name, None)
        os.environ.update(before)
