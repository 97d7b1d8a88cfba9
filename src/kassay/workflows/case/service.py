"""What a worker of `case` does: run the case's scripts, judge output files, and run variants that are functions."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from kassay.cases.journal import Journal
from kassay.cases.options import Shape
from kassay.cases.steps import Data, StepRun
from kassay.devices.base import Device
from kassay.devices.clock import ProfilerFailed
from kassay.devices.laps import Lap
from kassay.engine.session import EngineOptions
from kassay.errors import UsageError
from kassay.judge.calls import Conditions, prepare
from kassay.judge.cases import Outcome
from kassay.judge.compare import Tolerance, compare
from kassay.judge.outputs import dtype_name
from kassay.judge.reference import Mark, measure
from kassay.operators.case_folder import Chain, ScriptGolden, case_operator
from kassay.operators.case_scripts import to_array, to_tensor, write_data
from kassay.operators.model import Operator
from kassay.results import Finding
from kassay.seats import ALONE, Seat
from kassay.timing.figures import Side
from kassay.timing.protocol import TimingOptions
from kassay.workflows.bench import service as bench_service
from kassay.workflows.case.torch_backend import VariantOptions
from kassay.workflows.check.options import Request

preload = bench_service.preload


class Service(bench_service.Service):
    _options: VariantOptions

    def write_data(self, shape: Shape, folder: Path) -> Data:
        assignment = self._options.assignment
        return write_data(assignment.contract, assignment.options.case, shape, folder, self._announce)

    def judge_files(self, data: Data) -> tuple[Finding, ...]:
        self._announce("The comparison")
        limits = self._options.assignment.contract.verification
        outputs, goldens = ([to_tensor(each.read()) for each in side] for side in (data.outputs, data.goldens))
        given, wanted = (side[0] if len(side) == 1 else side for side in (outputs, goldens))

        def run_golden(mark: Mark) -> object:
            mark(())
            return wanted

        return compare(given, measure(run_golden), tolerance=Tolerance(limits.atol, limits.rtol)).findings

    def survey_device(self) -> tuple[str, bool]:
        """Why the device cannot be used, and whether it has a profiler."""
        try:
            self._open_device(ALONE)
        except UsageError as error:
            return str(error), False
        return "", bool(self._clock.kernel_source)

    def try_variant(self, journal: Journal | None = None) -> Outcome:
        """The verdict alone, with no search for a cause."""
        self._choose_threads(request := Request(index=0))
        self._chain.journal = journal
        outcome = self._examiner.trial(request).run()
        self._chain.journal = None
        return outcome

    def save_outputs(self, exact: bool) -> bool:
        """False if the op gave nothing that fits the files."""
        assert self._options.task is not None
        trial, files = self._examiner.trial(Request(index=0)), self._options.task.data.outputs
        values = trial.draw()
        assert values is not None
        engine = EngineOptions(target=trial.rig.device.target, tf32=not exact, exact_scalars=exact)
        with prepare(trial.rig, trial.case, values, Conditions(engine=engine), trial.seed) as call:
            output = call.launch().output
        outputs = output if isinstance(output, tuple) else (output,)
        forms = [(dtype_name(getattr(each, "dtype", "")), getattr(each, "shape", None)) for each in outputs]
        if forms != [(file.dtype, file.shape) for file in files]:
            return False
        for file, tensor in zip(files, outputs, strict=True):
            file.path.write_bytes(to_array(tensor).tobytes())
        return True

    def time_steps(self, checked: Outcome) -> tuple[list[StepRun], str] | Finding:
        """The runs of each step, and the profiler's trouble. The rounds are those of `bench`, so each is checked."""
        task, options = self._options.task, self._options.assignment.options
        assert task is not None
        if isinstance(setup := self.start_timing(0, checked, TimingOptions(cache="warm")), Finding):
            return setup
        troubles: list[str] = []

        def profile(call: Callable[[], Any]) -> tuple[Any, Lap]:
            try:
                return self._clock.profile(call)
            except ProfilerFailed as failure:
                troubles.append(str(failure))
            return call(), Lap()

        passes = []
        for clock in [self._clock.time, profile][: 1 + task.profiled]:
            if isinstance(laps := self._laps(clock, len(task.steps), options.warmup + options.repeat), Finding):
                return laps
            passes.append([each[-options.repeat :] for each in laps])
        if isinstance(closing := self.finish_timing(), Finding):
            return closing
        runs = [
            StepRun(wall_us=_all_or_none(walls, "wall_us"), kernel_us=_all_or_none(profiled, "kernel_us"))
            for walls, profiled in zip(passes[0], passes[-1], strict=True)
        ]
        return runs, next(iter(troubles), "")

    def _laps(self, clock: Callable[[Any], tuple[Any, Lap]], steps: int, rounds: int) -> list[list[Lap]] | Finding:
        laps: list[list[Lap]] = [[] for _ in range(steps)]

        def timed(number: int, call: Callable[[], Any]) -> Any:
            result, lap = clock(call)
            laps[number].append(lap)
            return result

        plain, self._chain.wrapper = self._chain.wrapper, timed
        batch = self.time_rounds([(Side.CUSTOM, Side.GOLDEN)] * rounds, profile=False)
        self._chain.wrapper = plain
        return batch if isinstance(batch, Finding) else laps

    def _open_device(self, seat: Seat) -> Device:
        card = 0 if self._options.device == "cpu" else self._options.assignment.options.device
        return super()._open_device(replace(seat, local_rank=card, local_size=card + 1))

    def _load(self, device: Device) -> Operator:
        assignment, task, witness = self._options.assignment, self._options.task, self._options.witness
        assert task is not None
        case, card = assignment.options.case, device.torch_device
        self._chain = Chain(task.steps, task.data, case, card)
        golden = Chain(witness, task.data, case, card) if witness else ScriptGolden(assignment, task.data)
        return case_operator(assignment.contract.case_id, task.data, self._chain, golden)


def _all_or_none(laps: Sequence[Lap], clock: str) -> tuple[float, ...]:
    times = tuple(getattr(lap, clock) for lap in laps)
    return () if None in times else times
