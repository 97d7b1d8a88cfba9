"""Put the engine's driver, back end and tuner in Triton's place while a session is open."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from unittest.mock import patch

import triton

from kassay.engine.frontend.sessions import OPEN, FrontEnd, OpenSession, Patches
from kassay.engine.session import Session
from kassay.errors import UsageError
from kassay.guests import triton_folder, triton_owner


@cache
def front_end() -> FrontEnd:
    try:
        if (guest := triton_owner()) is not None:
            return guest.front_end()
        from kassay.engine.frontend.ordinary import Ordinary
    except ImportError as error:
        raise UsageError(
            f"The engine cannot use the Triton {triton.__version__} in {triton_folder()} ({error}). "
            "It supports Triton 3.6 to 3.9, and a vendor's build through that vendor's plug-in."
        ) from None
    return Ordinary()


@contextmanager
def hooked(session: Session) -> Iterator[None]:
    def apply(patches: Patches) -> None:
        for owner, name, value in patches:
            stack.enter_context(patch.object(owner, name, value, create=True))

    with ExitStack() as stack:
        if not OPEN:
            stack.enter_context(front_end().installed())
            apply(front_end().patches())
        apply(front_end().session_patches())
        OPEN.append(OpenSession(session))
        stack.callback(OPEN.pop)
        yield
