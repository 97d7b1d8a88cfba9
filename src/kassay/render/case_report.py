"""A run of a case contract as `report.json`, schema 2, and as `manifest.json`."""

import hashlib
from collections.abc import Mapping
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from kassay.cases.runs import CaseRun, Comparison
from kassay.cases.support import Capability, Status
from kassay.cases.tensors import TensorFile
from kassay.render.json_file import write_document

REPORT = "report.json"
SCHEMA_VERSION = 2
_ABI_FIELDS = ("requested_abi", "actual_abi", "abi_metadata")
_TILING_FIELDS = ("tiling_time_us", "workspace_size", "block_dimension")


def write_manifest(run: CaseRun) -> None:
    assert run.task is not None and run.contract is not None
    files = {
        side: [{**each.describe(), "sha256": hashlib.sha256(each.path.read_bytes()).hexdigest()} for each in tensors]
        for side, tensors in (("inputs", run.task.data.inputs), ("outputs", run.task.data.goldens))
    }
    manifest = {"case_id": run.contract.case_id, "variant": run.variant, "shape": run.shape, **files}
    write_document(manifest, run.folder / "manifest.json")


def write_report(run: CaseRun) -> None:
    report = as_report(run)
    for step, declared in zip(report["steps"], run.task.steps if run.task else (), strict=False):
        if declared.folder.is_dir():
            write_document({"schema_version": SCHEMA_VERSION, **step}, declared.folder / REPORT)
    write_document(report, run.folder / REPORT)


def as_report(run: CaseRun) -> dict[str, Any]:
    options, execution, steps = run.options, run.execution, _steps(run)
    case_id = run.contract.case_id if run.contract else options.case.name
    variant = run.contract.variants.get(run.variant) if run.contract else None
    is_stepped = variant is not None and variant.steps is not None
    last = steps[-1] if steps else {}
    platform = execution.platform if execution else None
    comparisons = [_comparison(each, run) for each in run.comparisons]
    files = {str(each) for each in run.folder.iterdir()} | {str(run.folder / REPORT)}
    return {
        "schema_version": SCHEMA_VERSION,
        "case_id": case_id,
        "case": case_id,
        "backend": run.backend or options.backend,
        "soc_profile": run.soc or options.soc_profile,
        "soc": run.soc or options.soc_profile,
        "variant": run.variant,
        "step": run.failed_step if is_stepped and _has_failed(run, run.failed_step) else -1,
        **{name: last.get(name) for name in _ABI_FIELDS},
        "stage_status": run.status,
        "stage": run.stage,
        "reason": run.reason,
        "error_code": run.error_code,
        "executed_on": run.executed_on,
        "hardware_pass": run.status is Status.PASSED and run.executed_on == "hardware",
        "platform": platform and asdict(platform),
        "support_decisions": _decisions(run),
        "precision": run.precision,
        "findings": [asdict(each) for each in run.findings],
        "not_checked": execution.not_checked if execution else (),
        "performance": _performance(run, steps, is_stepped=is_stepped),
        "performance_comparison": comparisons[0] if comparisons else None,
        "performance_comparisons": comparisons,
        "metric": options.metric,
        "profile": options.profile and str(options.profile),
        "run_parameters": {
            "shape": run.shape,
            **{name: getattr(options, name) for name in ("mode", "device", "warmup", "repeat", "metric")},
            "profiler": options.wants_profiler,
        },
        "artifact": str(run.folder),
        "artifact_paths": sorted(files),
        "steps": steps if is_stepped else [],
        **(execution.facts if execution else {}),
    }


def _decisions(run: CaseRun) -> dict[str, dict[str, str]]:
    if run.status is Status.NOT_APPLICABLE:
        return {capability: {"result": run.status, "reason": run.reason} for capability in Capability}
    return {
        capability: {"result": each.refusal or "supported", "reason": each.reason, "level": each.level}
        for capability, each in run.decisions.items()
    }


def _has_failed(run: CaseRun, step: int | None) -> bool:
    return step is not None and step == run.failed_step and run.status.exit_code != 0


def _as_given(planned: TensorFile, given: Mapping[Path, TensorFile]) -> dict[str, object]:
    real = given.get(planned.path, planned)
    return replace(real, dtype=planned.dtype or real.dtype).describe()


def _steps(run: CaseRun) -> list[dict[str, Any]]:
    """Only the last step's values are judged, so no step is said to have passed."""
    steps, timing, done = [], run.timing, run.done
    given = {output.path: output for each in done for output in each.outputs}
    for index, step in enumerate(run.task.steps if run.task else ()):
        samples = timing.steps[index] if timing else ()
        failed = _has_failed(run, index)
        steps.append(
            {
                "step": index,
                "name": step.name,
                "stage_status": Status.FAILED if failed else "completed" if index < len(done) else "not_run",
                "error_code": run.error_code if failed else "",
                "reason": run.reason if failed else "",
                **dict.fromkeys(_ABI_FIELDS),
                "input_specs": [_as_given(each, given) for each in step.inputs],
                "output_specs": [_as_given(each, given) for each in step.outputs],
                "samples": samples,
                "sample_count": len(samples),
                "kernel_count": 1,
                "metric": timing and timing.metric,
                "timing_source": timing and timing.source,
                "executed_on": run.executed_on,
                "artifact_path": str(step.folder),
                "report_path": str(step.folder / REPORT),
                **(done[index].facts if index < len(done) else {}),
            }
        )
    return steps


def _performance(run: CaseRun, steps: list[dict[str, Any]], *, is_stepped: bool) -> dict[str, Any]:
    declared = run.contract.performance.model_dump(mode="json", exclude_unset=True) if run.contract else {}
    timing, options = run.timing, run.options
    if timing is None or run.contract is None or run.execution is None:
        return {"declared": declared, "actual": None, "status": "not_measured"}
    code, reason = run.execution.profiler_error or (None, None)
    actual = {
        "variant": run.variant,
        "samples": timing.samples,
        "sample_count": len(timing.samples),
        **timing.figures,
        "kernel_count": len(steps),
        "metric": timing.metric,
        "unit": timing.unit,
        "timing_source": timing.source,
        "executed_on": run.executed_on,
        "precision_passed": run.is_right,
        "shape": run.shape,
        "dtype": run.contract.outputs[0].dtype,
        "soc": run.soc,
        "warmup": options.warmup,
        "repeat": options.repeat,
        "reference": "reference.py",
        "profiler_requested": options.wants_profiler,
        "profiler_collected": all(step.kernel_us for step in run.execution.steps),
        "profiler_error": code,
        "profiler_reason": reason,
        **({"steps": steps} if is_stepped else {name: steps[0][name] for name in _TILING_FIELDS if name in steps[0]}),
    }
    return {"declared": declared, "actual": actual, "status": code or "measured"}


def _comparison(comparison: Comparison, run: CaseRun) -> dict[str, Any]:
    timing = run.timing if comparison.speedups else None
    return {
        "status": "compared" if comparison.speedups else "not_comparable",
        "reason": comparison.reason,
        "variant": comparison.variant,
        "baseline": comparison.baseline,
        "executed_on": run.executed_on,
        "metric": timing and timing.metric,
        "unit": timing and timing.unit,
        **{f"{name}_speedup": comparison.speedups.get(name) for name in ("p50", "mean", "p90", "p99")},
        "kernel_reduction": comparison.kernel_reduction,
        "threshold_status": comparison.threshold_status,
        "threshold_reason": comparison.threshold_reason,
    }
