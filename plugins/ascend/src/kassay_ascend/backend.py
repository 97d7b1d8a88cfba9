"""The backend `ascendc_real_device`: build each step, hand it to the runner, and read the profiler's export."""

import json
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import asdict, replace
from functools import cached_property
from pathlib import Path

from pydantic import ValidationError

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
    precision_figures,
)
from kassay_ascend import cann
from kassay_ascend.building import JIT, MODULE, autofuse_build, build, program_in
from kassay_ascend.exports import ExportError, launch_times, read_folder
from kassay_ascend.processes import run_logged
from kassay_ascend.request import V2, Abi, Request, Response, RunnerError, Tensor
from kassay_ascend.settings import Code, chip_settings, variant_codes

RUNNER = "DEVICE_VALIDATION_RUNNER"
_OUR_RUNNER = (sys.executable, "-m", "kassay_ascend.runner")
_MOST_BUILDS = 8
_NOT_CHECKED = ("stray loads, and stores beyond the outputs' guard bands", "races", "changes to the inputs")


class AscendBackend(Backend):
    default_abi = V2

    def __init__(self, assignment: Assignment) -> None:
        super().__init__(assignment)
        self._tools, self._options = chip_settings(assignment).tools, assignment.options
        self._environment = cann.environment(self._tools.toolkit)
        self._profiler = cann.find_profiler(self._tools.profiler, self._tools.toolkit)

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
        if self._options.metric is CaseMetric.KERNEL_DURATION and self._profiler is None:
            missing[Capability.PERFORMANCE] = f"{self._tools.profiler} is neither in CANN nor on the PATH."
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
                count = self._ask([*_OUR_RUNNER, "--probe"], Path(scratch), "the search for devices").device_count or 0
        except ContractError as error:
            return str(error)
        return "" if self._options.device < count else f"--device is {self._options.device}, and ACL sees {count}."

    def execute(self, task: Task) -> Execution:
        codes = variant_codes(self.assignment, task.variant) or []
        for step in task.steps:
            if not all(each.dtype for each in step.outputs):
                raise ContractError("step_contract", f"{CASE_FILE}: each of {step.where}.outputs needs a dtype.")

        def built(step: Step, code: Code) -> Abi | None:
            return None if code.aclnn else build(self.assignment, task, step, code, self._environment)

        with ThreadPoolExecutor(_MOST_BUILDS) as threads:
            abis = list(threads.map(built, task.steps, codes))
        runs, responses, findings, profiler_errors, activity = [], [], list[Finding](), [], {}
        for step, code, abi in zip(task.steps, codes, abis, strict=True):
            request = self._request(task, step, code, abi)
            responses.append(response := self._run(step, request))
            findings += self._findings(step, request, response)
            runs.append(_step_run(task, abi, response))
            if request.profile_dir is not None:
                try:
                    tasks = read_folder(self._export(request.profile_dir, response))
                    activity[step.folder.name if request.step >= 0 else step.name] = list(map(asdict, tasks))
                    runs[-1] = replace(runs[-1], kernel_us=launch_times(tasks, request.warmup, request.repeat))
                except ExportError as error:
                    kind = "profiler_export_failed" if self._profiler else "profiler_export_unavailable"
                    profiler_errors.append((kind, f"{step.where}: {error}"))
        if activity:
            (task.data.folder / "kernel_activity.json").write_text(json.dumps(activity, indent=2) + "\n", "utf-8")
        is_real = all(each.executed_on == "hardware" for each in responses)
        return Execution(
            platform=Platform(executed_on="hardware" if is_real else "mock", device=responses[0].soc_name),
            steps=tuple(runs),
            findings=tuple(findings),
            not_checked=_NOT_CHECKED,
            wall_source="host_clock" if is_real else "mock_host_clock",
            kernel_source="msprof" if is_real else "mock_msprof",
            profiler_error=next(iter(profiler_errors), None),
            facts={"autofuse": self._autofuse} if any(abis) else {},
        )

    def _request(self, task: Task, step: Step, code: Code, abi: Abi | None) -> Request:
        def tensors(files: Sequence[TensorFile]) -> tuple[Tensor, ...]:
            return tuple(Tensor(file=each.path, dtype=each.dtype, shape=each.shape) for each in files)

        if task.profiled:
            (step.folder / "profile").mkdir()
        limits = self.assignment.chip.profile.resources
        return Request(
            case_id=self.assignment.contract.case_id,
            step=-1 if step.folder == task.data.folder else task.steps.index(step),
            device=self._options.device,
            shape=task.data.shape,
            inputs=tensors(step.inputs),
            outputs=tensors(step.outputs),
            module=None if abi is None else step.folder / MODULE,
            abi=abi,
            aclnn_op=code.aclnn,
            warmup=self._options.warmup * task.timed,
            repeat=self._options.repeat * task.timed,
            profile_dir=step.folder / "profile" if task.profiled else None,
            max_tiling_bytes=limits.max_tiling_bytes,
            max_workspace_bytes=limits.max_workspace_bytes,
            max_block_dimension=limits.max_block_dimension,
        )

    def _run(self, step: Step, request: Request) -> Response:
        (path := step.folder / "request.json").write_text(request.model_dump_json(indent=2) + "\n", "utf-8")
        try:
            request.require_sound()  # Here too, since another runner may not.
        except RunnerError as error:
            raise ContractError(error.code, f"{step.where}: {error}", "execution") from error
        response = self._ask([*(program_in(RUNNER) or _OUR_RUNNER), "--request", path], step.folder, step.where)
        if len(response.samples_us) != request.repeat:
            message = f"The runner gave {len(response.samples_us)} times for {request.repeat} launches."
            raise ContractError("runner_failed", message, "execution")
        return response

    def _ask(self, command: Sequence[object], folder: Path, subject: str) -> Response:
        trouble = run_logged(command, log := folder / "runner.log", self._options.timeout, self._environment)
        # CANN and the kernel may print before the response, and after it.
        for line in reversed(log.read_bytes().splitlines()):
            with suppress(ValidationError):
                response = Response.model_validate_json(line)
                if response.error_code:
                    raise ContractError(response.error_code, f"In {subject}: {response.reason}", "execution")
                if not trouble and "executed_on" in response.model_fields_set:
                    return response
        message = f"In {subject} the runner {trouble or 'printed no response.'}"
        raise ContractError("runner_failed", message, "execution")

    def _findings(self, step: Step, request: Request, response: Response) -> Iterator[Finding]:
        for number in response.overrun_outputs:
            message = f"{step.where} stores outside its output {number}, beyond the padding of ACL's allocations."
            yield Finding(kind="out-of-bounds", verdict=Verdict.UNSAFE, message=message)
        limits = self.assignment.contract.verification
        for number, (first, tensor) in enumerate(zip(step.outputs, request.outputs, strict=True)):
            if tensor.last_file.exists():
                # Two results that are each within the tolerance may be twice that apart.
                last = replace(first, path=tensor.last_file)
                if wrong := precision_figures([last], [first], 2 * limits.atol, 2 * limits.rtol)["mismatch_count"]:
                    message = f"Output {number} of {step.where} differs in {wrong:,} elements when launched again."
                    yield Finding(kind="later-call", verdict=Verdict.WRONG, message=message)

    def _export(self, folder: Path, response: Response) -> Path:
        if response.profiler_error or self._profiler is None:
            raise ExportError(response.profiler_error or f"{self._tools.profiler} is neither in CANN nor on the PATH")
        environment = cann.environment(self._tools.toolkit, with_sqlite=True)
        command = [self._profiler, "--export=on", f"--output={folder}"]
        if trouble := run_logged(command, folder.with_name("export.log"), self._options.timeout, environment):
            raise ExportError(f"{self._tools.profiler} {trouble}\nIf it lacks libsqlite3.so, set {cann.SQLITE}.")
        return folder


def _step_run(task: Task, abi: Abi | None, response: Response) -> StepRun:
    facts = response.model_dump(include={"tiling_time_us", "workspace_size", "block_dimension"}, exclude_none=True)
    if abi is not None:
        facts |= {"requested_abi": task.abi or V2, "actual_abi": response.actual_abi, "abi_metadata": abi.model_dump()}
    return StepRun(wall_us=tuple(response.samples_us), facts=facts)
