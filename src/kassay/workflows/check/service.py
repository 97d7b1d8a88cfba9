"""What a worker does with an operator file. The fork server imports this module, and with it torch."""

import importlib
import sys
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

import torch

from kassay import engine
from kassay.devices.base import Device, device_for, open_device
from kassay.devices.team import join_team
from kassay.errors import CaseFailed, WorkerLost
from kassay.judge.cases import Outcome
from kassay.judge.rig import seed_generators
from kassay.judge.tampering import TorchFunctions
from kassay.operators.model import Operator
from kassay.operators.problems.loading import load_problem
from kassay.operators.problems.problem import Problem, Setting
from kassay.results import Finding
from kassay.seats import ALONE, Seat
from kassay.targets import find_target
from kassay.tracing.poison import poisoned
from kassay.workflows.check.answers import Answer
from kassay.workflows.check.contracted import load_operator
from kassay.workflows.check.local import LocalExaminer, imported_sources
from kassay.workflows.check.options import CheckOptions, Inquest, Outline, Request

_SMALL_ELEMENTS = 2**18
_USED_BY_EVERY_WORKER = ("kassay.devices.cpu", "kassay.devices.cuda", "numpy.random")


def preload() -> None:
    engine.preload()
    for name in _USED_BY_EVERY_WORKER:
        importlib.import_module(name)


class Service:
    def __init__(self, settings: tuple[Path, CheckOptions], announce: Callable[[str], object]) -> None:
        self._path, self._options = settings
        self._announce = announce
        self._for_life = ExitStack()
        self._problem: Problem | None = None

    def outline(self, seat: Seat = ALONE) -> Outline:
        self._announce("Opening the device")
        device = self._open_device(seat)
        self._announce(f"Importing {self._path.name}")
        sys.argv = [str(self._path)]
        before, functions = set(sys.modules), TorchFunctions()
        seed_generators(device, self._options.seed)
        try:
            with poisoned(0):  # A workspace that the file makes once is fresh memory too.
                operator = self._load(device)
        except CaseFailed as failure:
            raise WorkerLost(failure.finding, failure.stage) from None
        if operator.shmem is not None:
            self._for_life.enter_context(device.shared_pool(operator.shmem))
        files = [self._path] if self._problem is None else self._problem.sources
        sources = {*map(str, files), *imported_sources(before)}
        self._examiner = LocalExaminer(
            operator, device, self._options, functions, sources=sources, announce=self._announce, is_disposable=True
        )
        self._outline, self._threads = self._examiner.outline(), max(torch.get_num_threads() // seat.local_size, 1)
        self._answer = None if self._problem is None else Answer(self._problem, self._examiner.trial)
        return self._outline if self._answer is None else self._answer.outline(self._outline)

    def examine(self, request: Request) -> Outcome:
        self._choose_threads(request)
        outcome = self._examiner.examine(request)
        return outcome if self._answer is None else self._answer.outcome(request, outcome)

    def compare_formulas(self, request: Request, outcome: Outcome) -> Outcome:
        self._choose_threads(request)
        return self._examiner.compare_formulas(request, outcome)

    def explain(self, finding: Finding, inquest: Inquest) -> Finding:
        self._choose_threads(inquest.request)
        return self._examiner.explain(finding, inquest)

    def close(self) -> None:
        """Give back what the device holds for the file, such as its pool of symmetric memory."""
        self._for_life.close()

    def _load(self, device: Device) -> Operator:
        options = self._options
        setting = Setting(
            device=device.torch_device,
            emulated=device.emulated,
            free_bytes=device.free_bytes(),
            max_elements=options.max_elements,
            reseed=lambda number: seed_generators(device, options.seed + number),
        )
        answer, workloads = (each and each.absolute() for each in (options.answer, options.workloads))
        self._problem = load_problem(self._path, answer, workloads, setting)
        return load_operator(self._path) if self._problem is None else self._problem.operator

    def _open_device(self, seat: Seat) -> Device:
        device = open_device(device_for(self._path, self._options.device), find_target(self._options.target))
        device.take(seat)
        device.team = join_team(seat, device.collectives, self._options.timeout)
        self._for_life.enter_context(device.hosting())
        return device

    def _choose_threads(self, request: Request) -> None:
        # On small tensors torch's threads only wait for each other, and on a busy machine they wait for long.
        small = request.variation is not None or 0 < self._outline.cases[request.index].elements <= _SMALL_ELEMENTS
        torch.set_num_threads(1 if small else self._threads)
