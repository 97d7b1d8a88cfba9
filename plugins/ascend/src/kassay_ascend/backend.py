"""The backend `ascendc_real_device`: build each step, hand it to the runner, and read the profiler's export."""

import json
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, replace
from functools import cached_property
from pathlib import Path

from kassay.plugin.cases import (
    CASE_FILE,
    Assignment,
    Backend,
    Capability,
    CaseMetric,
    CaseOptions,
    ContractError,
    Execution,
    Finding,
    Mode,
    Platform,
    Step,
    StepRun,
    Task,
    TensorFile,
    Verdict,
    blaming,
    precision_figures,
)
from kassay_ascend import cann
from kassay_ascend.building import JIT, MODULE, autofuse_build, build, program_in
from kassay_ascend.exporting import Exporter
from kassay_ascend.exports import ExportError, launch_times
from kassay_ascend.launching import OUR_RUNNER, RUNNER, ask, profiled_launches, run_request
from kassay_ascend.request import V2, Abi, Request, Response, Spec
from kassay_ascend.settings import Code, chip_settings, variant_codes

_MOST_BUILDS = 8
_NOT_CHECKED = ("stray loads, and stores beyond the outputs' guard bands", "races", "changes to the inputs")
_NOT_WATCHED = ("stores outside the outputs, elements left unwritten and repeated launches: this runner does not look",)


class AscendBackend(Backend):
    default_abi = V2

    def __init__(self, assignment: Assignment) -> None:
        super().__init__(assignment)
        self._tools, self._options = chip_settings(assignment).tools, assignment.options
        self._environment = cann.environment(self._tools.toolkit)
        self._exporter = Exporter(self._tools)

    @classmethod
    def self_test(cls) -> CaseOptions | str:
        return cann.why_no_runtime() or CaseOptions(
            case=Path(__file__).with_name("self_test"),
            soc_profile="any_ascend",
            variants=("scalar", "tensor"),
            mode=Mode.PERFORMANCE,
            metric=CaseMetric.KERNEL_DURATION,
            warmup=1,
            repeat=3,
        )

    def declines(self, variant: str) -> str:
        is_ours = variant_codes(self.assignment, variant) is not None
        return "" if is_ours else f"The variant {variant} names only Python functions, which the backend torch runs."

    def missing(self, variant: str) -> Mapping[Capability, str]:
        missing = {Capability.FUNCTIONAL: self._why_no_device}
        if any(code.aclnn is None for code in variant_codes(self.assignment, variant) or ()):
            if (jit := program_in(JIT)) == []:
                missing[Capability.COMPILE] = f"{JIT} names no program that can be run."
            elif jit is None and self._autofuse["path"] is None:
                missing[Capability.COMPILE] = f"{JIT} is not set, and Autofuse fails: {self._autofuse['reason']}"
        if self._options.metric is CaseMetric.KERNEL_DURATION:
            missing[Capability.PERFORMANCE] = self._exporter.absence
        return {capability: reason for capability, reason in missing.items() if reason}

    @cached_property
    def _autofuse(self) -> dict[str, str | None]:
        return autofuse_build(self._environment)

    @cached_property
    def _why_no_device(self) -> str:
        if (runner := program_in(RUNNER)) is not None:
            return "" if runner else f"{RUNNER} names no program that can be run."
        if reason := cann.why_no_runtime(self._tools.toolkit):
            return reason
        try:
            with tempfile.TemporaryDirectory(prefix="kassay-") as scratch:
                limits = self._options.timeout, self._environment
                count = (
                    ask([*OUR_RUNNER, "--probe"], Path(scratch), "the search for devices", *limits).device_count or 0
                )
        except ContractError as error:
            return str(error)
        return "" if self._options.device < count else f"--device is {self._options.device}, and ACL sees {count}."

    def execute(self, task: Task) -> Execution:
        codes = variant_codes(self.assignment, task.variant) or []
        for number, step in enumerate(task.steps):
            with blaming(number):
                if not all(each.dtype for each in step.outputs):
                    raise ContractError("step_contract", f"{CASE_FILE}: each of {step.where}.outputs needs a dtype.")

        def built(number: int, step: Step, code: Code) -> Abi | None:
            with blaming(number):
                return None if code.aclnn else build(self.assignment, task, step, code, self._environment)

        with ThreadPoolExecutor(_MOST_BUILDS) as threads:
            abis = list(threads.map(built, range(len(codes)), task.steps, codes))
        runs, responses, findings, profiler_errors, activity = list[StepRun](), [], [], [], {}
        for number, (step, code, abi) in enumerate(zip(task.steps, codes, abis, strict=True)):
            request = self._request(task, step, code, abi)
            with blaming(number, runs):
                responses.append(response := self._run(task, step, request))
                findings.append(list(self._findings(step, request, response)))
            runs.append(self._step_run(task, abi, response))
            if request.profile_dir:
                try:
                    if response.profiler_error:
                        raise ExportError(response.profiler_error)
                    tasks = self._exporter.tasks(Path(request.profile_dir), self._options.timeout)
                    activity[step.folder.name if request.step >= 0 else step.name] = list(map(asdict, tasks))
                    untimed = max(profiled_launches(request, response) - request.repeat, 0)
                    runs[-1] = replace(runs[-1], kernel_us=launch_times(tasks, untimed, request.repeat))
                except ExportError as error:
                    kind = "profiler_export_unavailable" if self._exporter.absence else "profiler_export_failed"
                    profiler_errors.append((kind, f"{step.where}: {error}"))
        if activity:
            (task.data.folder / "kernel_activity.json").write_text(json.dumps(activity, indent=2) + "\n", "utf-8")
        is_real = all(each.executed_on == "hardware" for each in responses)
        device = responses[0].soc_name or self.assignment.chip.profile.profile
        return Execution(
            platform=Platform(executed_on="hardware" if is_real else "mock", device=device),
            steps=tuple(runs),
            failed_step=next((number for number, found in enumerate(findings) if found), None),
            findings=tuple(each for found in findings for each in found),
            not_checked=_NOT_CHECKED + _NOT_WATCHED * any(each.overrun_outputs is None for each in responses),
            wall_source="host_clock" if is_real else "mock_host_clock",
            kernel_source="msprof" if is_real else "mock_msprof",
            profiler_error=next(iter(profiler_errors), None),
            facts={"autofuse": self._autofuse} if any(abis) else {},
        )

    def _request(self, task: Task, step: Step, code: Code, abi: Abi | None) -> Request:
        def specs(files: Sequence[TensorFile]) -> tuple[Spec, ...]:
            return tuple(Spec(dtype=each.dtype, shape=each.shape) for each in files)

        if task.profiled:
            (step.folder / "profile").mkdir()
        chip, limits = self.assignment.chip, self.assignment.chip.profile.resources
        warmup, repeat = (self._options.warmup, self._options.repeat) if task.timed else (0, 1)
        if warmup >= repeat:  # Autofuse's runner refuses that, so the warm-ups are timed too, and dropped here.
            warmup, repeat = 0, warmup + repeat
        return Request(
            case_id=self.assignment.contract.case_id,
            case_dir=str(self._options.case),
            profile=str(chip.path),
            soc_profile=chip.profile.profile,
            artifact_dir=str(task.data.folder),
            step=-1 if step.folder == task.data.folder else task.steps.index(step),
            device=self._options.device,
            shape=task.data.shape,
            inputs=tuple(each.path for each in step.inputs),
            tensor_specs=specs(step.inputs),
            outputs=tuple(each.path for each in step.outputs),
            output_specs=specs(step.outputs),
            module="" if abi is None else str(step.folder / MODULE),
            abi_metadata=abi,
            aclnn_op=code.aclnn or "",
            warmup=warmup,
            repeat=repeat,
            profile_dir=str(step.folder / "profile") if task.profiled else "",
            max_tiling_bytes=limits.max_tiling_bytes,
            max_workspace_bytes=limits.max_workspace_bytes,
            max_block_dimension=limits.max_block_dimension,
        )

    def _run(self, task: Task, step: Step, request: Request) -> Response:
        response = run_request(request, step.folder, step.where, self._options.timeout, self._environment)
        if task.timed and (count := len(response.performance.actual.samples)) != request.repeat:
            message = f"The runner gave {count} times for {request.repeat} launches."
            raise ContractError("runner_failed", message, "execution")
        for output in step.outputs:
            if not output.path.is_file() or output.path.stat().st_size != output.nbytes:
                message = f"In {step.where} the runner left no {output.path.name} of {output.nbytes:,} bytes."
                raise ContractError("output_specs", message, "execution")
        return response

    def _findings(self, step: Step, request: Request, response: Response) -> Iterator[Finding]:
        for number in response.overrun_outputs or ():
            message = f"{step.where} stores outside its output {number}, beyond the padding of ACL's allocations."
            yield Finding(kind="out-of-bounds", verdict=Verdict.UNSAFE, message=message)
        limits = self.assignment.contract.verification
        for number, (first, tensor) in enumerate(zip(step.outputs, request.output_tensors, strict=True)):
            if tensor.last_file.exists():
                # Two results that are each within the tolerance may be twice that apart.
                last = replace(first, path=tensor.last_file)
                if wrong := precision_figures([last], [first], 2 * limits.atol, 2 * limits.rtol)["mismatch_count"]:
                    message = f"Output {number} of {step.where} differs in {wrong:,} elements when launched again."
                    yield Finding(kind="later-call", verdict=Verdict.WRONG, message=message)

    def _step_run(self, task: Task, abi: Abi | None, response: Response) -> StepRun:
        actual, facts = response.performance.actual, {}
        if abi is not None:
            facts = actual.model_dump(exclude={"samples", "unit"}, exclude_none=True)
            facts |= {"requested_abi": task.abi or V2, "actual_abi": response.actual_abi or abi.launch_abi}
            facts |= {"abi_metadata": abi.model_dump()}
        samples = actual.samples[-self._options.repeat :] if task.timed else []
        return StepRun(wall_us=tuple(each * (1000 if actual.unit == "ms" else 1) for each in samples), facts=facts)
