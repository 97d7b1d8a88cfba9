"""The stages of `case`: for each shape and variant, the support decision, the data, the run and the verdict."""

import tempfile
import traceback
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path

from kassay.cases.backend import Assignment, Backend, Execution, Task, find_backend
from kassay.cases.contract import Contract, Level, MatrixEntry, read_contract
from kassay.cases.options import CaseMetric, CaseOptions, Mode, Shape, spell
from kassay.cases.precision import precision_figures
from kassay.cases.profiles import TORCH, find_chip
from kassay.cases.runs import CaseRun, compare_runs, timing_of
from kassay.cases.steps import StepFailed, plan_steps
from kassay.cases.support import Capability, Status, applicable_entry, decide, entries_for
from kassay.errors import ContractError, UsageError, WorkerLost
from kassay.render.case_report import write_manifest, write_report
from kassay.results import Verdict
from kassay.workflows.case.torch_backend import SERVICE, TorchBackend, ask_worker
from kassay.workflows.processes.workers import ForkServer

_PAIR = ("fused", "unfused")


def run_case(
    options: CaseOptions, *, server: ForkServer | None = None, progress: Callable[[str], object] = str
) -> list[CaseRun]:
    """Each run has written its report. Many commands can share a `server`."""
    options = replace(options, case=options.case.absolute(), output_dir=options.output_dir.absolute())
    draft = CaseRun(options=options, folder=options.output_dir, variant=",".join(options.variants))
    with ExitStack() as stack:
        runner = None
        with _failing(draft):
            _require_counts(options)
            draft.contract = read_contract(options.case)
            draft.options = options = _with_chip_named(options, draft.contract)
            assignment = Assignment(contract=draft.contract, chip=find_chip(options), options=options)
            draft.soc = assignment.chip.profile.profile
            draft.backend = options.backend or assignment.chip.profile.real_device_backend
            entries = entries_for(draft.contract, draft.backend, draft.soc)
            shapes = options.shapes or [shape for entry in entries for shape in entry.shapes] or [()]
            runner = _Runner(assignment, draft, server or stack.enter_context(ForkServer(SERVICE)), progress)
        if runner is not None:
            return [run for shape in dict.fromkeys(shapes) for run in runner.at(shape)]
    draft.folder = _new_folder(draft)
    write_report(draft)
    return [draft]


def _require_counts(options: CaseOptions) -> None:
    for name, least in (("device", 0), ("warmup", 0), ("repeat", 1)):
        if (value := getattr(options, name)) < least:
            raise ContractError("invalid_run_parameters", f"--{name} must be {least} or more, not {value}.")
    if options.wants_profiler and options.warmup >= options.repeat:
        message = (
            f"With the profiler, --warmup must be less than --repeat, and they are {options.warmup} and "
            f"{options.repeat}. Try --warmup 1 --repeat 3."
        )
        raise ContractError("invalid_run_parameters", message)


def _with_chip_named(options: CaseOptions, contract: Contract) -> CaseOptions:
    """A case for one chip needs no --soc-profile, and --profile may be a folder of profiles."""
    soc, path = options.soc_profile, options.profile
    if path is not None and not path.is_dir():
        return options
    socs = {entry.soc for entry in contract.support_matrix if options.backend in (None, entry.backend)}
    if soc is None and len(socs) == 1:
        (soc,) = socs
    if path is not None:
        if soc is None:
            raise ContractError("invalid_case", f"--profile {path} is a folder, so give --soc-profile too.")
        path = (path / "profiles" if (path / "profiles").is_dir() else path) / f"{soc}.json"
    return replace(options, soc_profile=soc, profile=path)


def _new_folder(run: CaseRun) -> Path:
    name, parent = run.contract.case_id if run.contract else "invalid_case", run.options.output_dir
    try:
        parent.mkdir(parents=True, exist_ok=True)
        return Path(tempfile.mkdtemp(prefix=f"{name}-", dir=parent))
    except OSError as error:
        raise UsageError(f"Cannot make a folder in --output-dir {parent}: {error.strerror}.") from error


@contextmanager
def _failing(run: CaseRun) -> Iterator[None]:
    try:
        yield
    except ContractError as error:
        run.stage = error.stage
        if isinstance(error, StepFailed):
            run.failed_step, run.done = error.step, error.done
        run.end(Status.FAILED, str(error), error.code)
    except WorkerLost as loss:
        run.findings = (loss.finding,)
        run.end(Status.FAILED, str(loss), loss.finding.kind)
    except (UsageError, OSError) as error:
        run.end(Status.FAILED, str(error), f"{run.stage}_failed")
    except Exception:
        run.end(Status.FAILED, f"kassay itself failed:\n{traceback.format_exc()}", "internal")


class _Runner:
    def __init__(
        self, assignment: Assignment, draft: CaseRun, server: ForkServer, progress: Callable[[str], object]
    ) -> None:
        self._assignment, self._draft, self._server, self._progress = assignment, draft, server, progress
        self._contract, self._options = assignment.contract, assignment.options
        self._backend: Backend | None = None
        if draft.backend == TORCH:
            self._backend = TorchBackend(assignment, server)
        elif (kind := find_backend(draft.backend)) is not None:
            self._backend = kind(assignment)

    def at(self, shape: Shape) -> list[CaseRun]:
        """Every chosen variant. `fused`, or else the first, is compared with each of the others."""
        declared = self._contract.variants
        every = _PAIR if declared.keys() >= set(_PAIR) else declared
        names = (each for name in self._options.variants for each in (every if name == "all" else [name]))
        first, *others = runs = [
            self._run(name, shape) for name in sorted(dict.fromkeys(names), key=lambda name: name != _PAIR[0])
        ]
        for other in others:
            comparison = compare_runs(first, other, self._contract.performance)
            for run in (first, other):
                run.comparisons.append(comparison)
            if comparison.threshold_status == "failed" and not first.status.exit_code:
                first.stage = "performance"
                first.end(Status.FAILED, comparison.threshold_reason, "performance_threshold_failed")
        for run in runs if others else ():
            write_report(run)
        return runs

    def _run(self, variant: str, shape: Shape) -> CaseRun:
        self._progress(f"{variant} at {spell(shape)}")
        run = replace(self._draft, variant=variant, shape=shape, folder=_new_folder(self._draft), comparisons=[])
        write_report(run)  # It says that the run did not finish, and stands if this process is killed.
        with _failing(run):
            run.stage = "support"
            if (entry := self._admitted(run)) is not None:
                self._carry_out(run, entry)
        write_report(run)
        return run

    def _admitted(self, run: CaseRun) -> MatrixEntry | None:
        """The entry of the support matrix. If there is nothing to do, it ends the run."""
        profile, backend = self._assignment.chip.profile, self._backend
        entry = applicable_entry(self._contract, profile, run.backend, run.variant, run.shape)
        if not isinstance(entry, str) and backend is not None:
            abi = self._abi(run, entry) or backend.default_abi
            refused = backend.default_abi is not None and abi not in profile.abis
            entry = backend.declines(run.variant) or (f"{run.soc} does not allow the ABI {abi}." if refused else entry)
        if isinstance(entry, str):
            run.end(Status.NOT_APPLICABLE, entry)
            return None
        preparing = self._options.mode is Mode.PREPARE
        missing = {Capability.COMPILE: f"No installed package provides the backend {run.backend!r}."}
        if backend is not None and not preparing:
            missing = dict(backend.missing(run.variant))
        run.decisions = decide(self._contract, entry, self._options, missing)
        for decision in run.decisions.values():
            if decision.refusal is Status.REQUIRED_CAPABILITY_FAILED:
                run.end(decision.refusal, decision.reason, decision.refusal)
                return None
        needed = [Capability.COMPILE, Capability.FUNCTIONAL]
        needed += [Capability.PERFORMANCE] * (self._options.mode is Mode.PERFORMANCE)
        for capability in () if preparing else needed:
            if run.decisions[capability].refusal:
                run.end(Status.SKIPPED, run.decisions[capability].reason)
                return None
        return entry

    def _abi(self, run: CaseRun, entry: MatrixEntry) -> str | None:
        return self._contract.variants[run.variant].abi or entry.abi

    def _carry_out(self, run: CaseRun, entry: MatrixEntry) -> None:
        run.stage = "prepare"
        data = ask_worker(self._server, self._assignment, "write_data", run.shape, run.folder)
        timed = run.decisions[Capability.PERFORMANCE].refusal is None
        run.task = Task(
            variant=run.variant,
            data=data,
            steps=plan_steps(self._contract, run.variant, data, self._options.case),
            abi=self._abi(run, entry),
            timed=timed,
            profiled=timed and self._options.wants_profiler,
        )
        write_manifest(run)
        if self._backend is None or self._options.mode is Mode.PREPARE:
            run.end(Status.PREPARE_ONLY, "The inputs and the goldens are written. Nothing was run.")
            return
        run.stage = "execution"
        for step in run.task.steps:
            step.folder.mkdir(exist_ok=True)
        run.execution = self._backend.execute(run.task)
        run.failed_step, run.done = run.execution.failed_step, run.execution.steps
        if self._judge(run, run.task, run.execution):
            run.end(Status.PASSED)
            if timed:
                self._take_times(run, run.execution)

    def _judge(self, run: CaseRun, task: Task, execution: Execution) -> bool:
        """Whether it is right. If not, it ends the run."""
        findings, data, limits = execution.findings, task.data, self._contract.verification
        unasked = run.decisions[Capability.PRECISION]
        if unasked.refusal:
            findings = tuple(each for each in findings if each.verdict in (Verdict.ERROR, Verdict.UNSAFE))
        elif not (faulty := any(each.verdict.exit_code() for each in findings)) or data.outputs[0].path.exists():
            run.precision = precision_figures(data.outputs, data.goldens, limits.atol, limits.rtol)
            if not faulty:
                judged = ask_worker(self._server, self._assignment, "judge_files", data)
                findings += tuple(each for each in judged if each not in findings)
        run.findings = tuple(sorted(findings, key=lambda each: -each.verdict.gravity))
        fault = next((each for each in run.findings if each.verdict.exit_code()), None)
        if fault is not None and run.precision is not None:
            run.precision["passed"] = False
        if fault is not None and fault.verdict.exit_code() != Status.PRECISION_FAILED.exit_code:
            run.end(Status.FAILED, fault.message, fault.kind.replace("-", "_"))
        elif fault is not None or not (unasked.refusal or run.is_right):
            run.stage, unsafe = "precision", fault is not None and fault.verdict is Verdict.UNSAFE
            reason = fault.message if fault else "The outputs differ from the goldens."
            run.end(Status.PRECISION_FAILED, reason, "unsafe_kernel" if unsafe else Status.PRECISION_FAILED)
        elif unasked.refusal:
            run.end(Status.SKIPPED, f"It ran, but nothing was compared. {unasked.reason}")
        else:
            run.stage = "precision"
            return True
        return False

    def _take_times(self, run: CaseRun, execution: Execution) -> None:
        run.stage, run.timing = "performance", timing_of(execution, self._options.metric)
        is_as_asked = run.timing is not None and run.timing.metric is self._options.metric
        if not is_as_asked and run.decisions[Capability.PERFORMANCE].level is Level.REQUIRED:
            by_profiler = execution.profiler_error if self._options.metric is CaseMetric.KERNEL_DURATION else None
            code, reason = by_profiler or ("performance_failed", "the backend gave no times")
            run.end(Status.FAILED, f"Performance is required, and there is no {self._options.metric}: {reason}", code)
