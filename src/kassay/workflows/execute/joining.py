"""Make a new Python process part of a GPU program, without slowing one that never uses torch.

The pretence starts when torch or Triton has been imported, so variables that a script sets first still take effect.
"""

import faulthandler
import importlib
import os
import signal
import sys
import traceback
from collections.abc import Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType, TracebackType
from typing import Any

from kassay.frames import is_ours
from kassay.workflows.execute.journal import Journal

STACK_SIGNAL = signal.SIGUSR2
"""Asks a process where it is."""


def join() -> None:
    # The workers of a `kassay check` that the program starts choose their own device, and must see what is real.
    if (journal := Journal.inherited()) is None or "kassay.workflows.processes.forkserver" in sys.orig_argv:
        return
    stacks = os.open(journal.stacks(os.getpid()), os.O_WRONLY | os.O_CREAT)
    faulthandler.enable(stacks)
    faulthandler.register(STACK_SIGNAL, stacks)
    if sys.excepthook is sys.__excepthook__:
        sys.excepthook = _print_without_our_frames
    sys.meta_path.insert(0, _AfterImport(journal))


class _AfterImport:
    """An import finder that finds nothing itself, and hosts the program once torch or Triton is whole."""

    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._importing = False

    def find_spec(self, name: str, path: Sequence[str] | None = None, target: object = None) -> ModuleSpec | None:
        if (name.startswith("torch_") or name in self._journal.languages) and path is None and not self._importing:
            importlib.import_module("torch")  # The pretence may stand in for a vendor's extension of torch.
            return next(
                filter(None, (finder.find_spec(name, None) for finder in sys.meta_path if finder is not self)), None
            )
        if name not in ("torch", "triton") or self._importing:
            return None
        others = (finder.find_spec(name, path) for finder in sys.meta_path if finder is not self)
        spec = next(filter(None, others), None)
        if spec is None or spec.loader is None:
            return spec
        loader: Any = spec.loader
        execute = loader.exec_module

        def execute_and_host(module: ModuleType) -> None:
            del loader.exec_module
            self._importing = True
            os.environ.pop("TRITON_INTERPRET", None)  # Or else Triton's own library is made of interpreted functions.
            execute(module)
            sys.meta_path.remove(self)
            importlib.import_module("kassay.workflows.execute.hosting").host_for_good(self._journal)

        loader.exec_module = execute_and_host
        return spec


def _print_without_our_frames(kind: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
    report = traceback.TracebackException(kind, error, trace, compact=True)
    pending = [report]
    while pending:
        link = pending.pop()
        link.stack[:] = [frame for frame in link.stack if not is_ours(frame.filename)]
        pending += filter(None, (link.__cause__, link.__context__, *(link.exceptions or ())))
    print("".join(report.format()), end="", file=sys.stderr)
