"""The stages of `equiv --arithmetic fpsan`: those of `equiv`, with each case also run on payloads."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path

from kassay.engine import knobs
from kassay.errors import CaseFailed, UsageError, WorkerLost
from kassay.judge.cases import Variation
from kassay.locate.payloads import KINDS, PayloadObservation, decide_on_payloads
from kassay.numerics.fpsan.releases import Rules, find_release
from kassay.results import Finding, Platform, Verdict
from kassay.workflows.check.options import CheckOptions
from kassay.workflows.equiv.stages import SERVICE, Comparison, Equivalence, equiv_files
from kassay.workflows.processes.workers import ForkServer, Worker

_ENGINE = "cpu"


def equiv_on_payloads(
    paths: Sequence[Path],
    options: CheckOptions,
    *,
    server: ForkServer | None = None,
    progress: Callable[[str], object] = str,
) -> Equivalence:
    """Like `equiv_files`. On a device other than the engine, the payloads that count are those of Triton's own pass."""
    with ExitStack() as stack:
        forks = server or stack.enter_context(ForkServer(SERVICE))

        def runner(device: str) -> PayloadRunner:
            workers = []
            for path in paths:
                workers.append(forks.start((path.absolute(), replace(options, device=device))))
                stack.callback(workers[-1].close)
            return PayloadRunner(workers, paths, options)

        return equiv_files(paths, options, server=forks, progress=progress, compare=partial(PayloadComparison, runner))


class PayloadRunner(Comparison):
    """Workers that run only on payloads, so that nothing which the user's code caches crosses to or from floats."""

    _loss: Finding | None = None

    @property
    def version(self) -> str | None:
        """Of the FpSan on its device, if there is one."""
        return self._call(0, "fpsan_version")

    @property
    def platform(self) -> Platform:
        return self._outlines[0].platform

    def observe(
        self, index: int, variation: Variation, homomorphic: bool
    ) -> tuple[PayloadObservation, PayloadObservation]:
        def run(side: int) -> PayloadObservation:
            is_golden = side == len(self._workers)
            return self._call(0 if is_golden else side, "observe_payloads", is_golden, homomorphic)

        if self._loss is None:
            try:
                self._draw(index, variation)
                return run(0), run(1)
            except WorkerLost as loss:  # A loop that waits for floats to converge never ends on payloads.
                self._loss = loss.finding
        raise CaseFailed(self._loss, "observe_payloads")


class PayloadComparison(Comparison):
    open_kinds = (*Comparison.open_kinds, *KINDS)

    def __init__(
        self,
        runner: Callable[[str], PayloadRunner],
        workers: Sequence[Worker],
        paths: Sequence[Path],
        options: CheckOptions,
        progress: Callable[[str], object] = str,
    ) -> None:
        """`runner` starts one on the device of a name. `workers` are for `wide`."""
        super().__init__(workers, paths, options, progress)
        asked = runner(options.device)
        if asked.platform.executed_on == "cpu-engine":
            self._runners = [asked]
        elif asked.version is not None:
            self._runners = [runner(_ENGINE), asked]
        elif options.device == "auto":
            self._runners = [runner(_ENGINE)]
        else:
            raise UsageError(
                f"The installed Triton has no FpSan for --device {options.device}: it came with 3.8. "
                "--device cpu needs none."
            )
        self._rules = Rules(find_release(self._runners[-1].version), knobs.homomorphic_casts())
        self.agreement = f"have equal payloads ({self._rules}) and agree in float64"

    def _decide(self, index: int, variation: Variation) -> Finding:
        observers = (partial(runner.observe, index, variation) for runner in self._runners)
        wide = super()._decide(index, variation)
        return decide_on_payloads(wide, *observers, homomorphic_casts=self._rules.homomorphic_casts)

    def _locate(self) -> None:
        super()._locate()
        if any(finding.verdict is Verdict.WRONG for finding in self._findings.values()):
            # The fault that other values showed in float64 is the likelier reason why the payloads differed.
            self._findings = {cause: each for cause, each in self._findings.items() if each.kind != "missing-identity"}
        for cause, finding in self._findings.items():
            if finding.kind == "missing-identity":
                self._findings[cause] = self._runners[0].located(finding, *self._origins[cause], payloads=True)
                return

    def _repeat_command(self, index: int) -> str:
        device = f" --device {self._options.device}" * (len(self._runners) > 1)
        casts = "TRITON_FPSAN_HOMOMORPHIC_CASTS=1 " * self._rules.homomorphic_casts
        return f"{casts}{super()._repeat_command(index)} --arithmetic fpsan{device}"

    def _result(self) -> Equivalence:
        platform = self._runners[-1].platform
        return replace(
            super()._result(),
            platform=replace(platform, versions={**platform.versions, "fpsan": self._rules.release.version}),
        )
