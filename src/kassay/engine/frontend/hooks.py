"""Put the engine's driver, back end and tuner in Triton's place while a session is open."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from unittest.mock import patch

from triton import knobs
from triton.backends import Backend, backends
from triton.compiler import compiler
from triton.language.semantic import TritonSemantic
from triton.runtime import driver

from kassay.engine.frontend.backend import EngineBackend, EngineKernel, cache_key, marking_exact
from kassay.engine.frontend.driver import EngineDriver
from kassay.engine.frontend.sessions import OPEN, OpenSession
from kassay.engine.frontend.tuning import library_patches, tuner_patches
from kassay.engine.session import Session


@contextmanager
def hooked(session: Session) -> Iterator[None]:
    with ExitStack() as stack:
        if not OPEN:
            stack.enter_context(patch.dict(backends, nvidia=Backend(EngineBackend, EngineDriver)))
            # Assigning to a knob would also set its environment variable.
            stack.enter_context(patch.dict(vars(knobs.runtime), interpret=False))
        for owner, name, value in (*(() if OPEN else _patches()), *library_patches()):
            stack.enter_context(patch.object(owner, name, value, create=True))
        OPEN.append(OpenSession(session))
        stack.callback(OPEN.pop)
        yield


def _patches() -> Iterator[tuple[object, str, object]]:
    engine = EngineDriver()
    yield driver, "_active", engine
    yield driver, "_default", engine
    yield compiler, "get_cache_key", cache_key
    yield compiler, "CompiledKernel", EngineKernel
    yield TritonSemantic, "scalar_constant", marking_exact(TritonSemantic.scalar_constant)
    yield from tuner_patches()
