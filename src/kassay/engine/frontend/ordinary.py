"""The front end for Triton itself, 3.6 to 3.9."""

import importlib
from contextlib import AbstractContextManager, ExitStack
from typing import Any
from unittest.mock import patch

from triton import knobs
from triton.backends import Backend, backends
from triton.compiler import compiler
from triton.language.semantic import TritonSemantic
from triton.runtime import driver

from kassay.engine.frontend.backend import EngineBackend, EngineKernel, cache_key
from kassay.engine.frontend.driver import EngineDriver
from kassay.engine.frontend.emitting import mark_exact
from kassay.engine.frontend.sessions import FrontEnd, Patches
from kassay.engine.frontend.tuning import library_patches, tuner_patches

importlib.import_module("triton.language.extra.cuda")  # So that forked workers share it.


class Ordinary(FrontEnd):
    def installed(self) -> AbstractContextManager[object]:
        with ExitStack() as stack:
            stack.enter_context(patch.dict(backends, nvidia=Backend(EngineBackend, EngineDriver)))
            # Assigning to a knob would also set its environment variable.
            stack.enter_context(patch.dict(vars(knobs.runtime), interpret=False))
            return stack.pop_all()

    def patches(self) -> Patches:
        engine, scalar_constant = EngineDriver(), TritonSemantic.scalar_constant

        def marked(semantic: Any, value: Any, dtype: Any) -> Any:
            return mark_exact(scalar_constant(semantic, value, dtype), value, dtype, semantic.builder)

        yield driver, "_active", engine
        yield driver, "_default", engine
        yield compiler, "get_cache_key", cache_key
        yield compiler, "CompiledKernel", EngineKernel
        yield TritonSemantic, "scalar_constant", marked
        yield from tuner_patches()

    def session_patches(self) -> Patches:
        return library_patches("flag_gems.utils.libentry")
