"""Hand a request to the runner, ours or the user's, and read its response."""

import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from pydantic import ValidationError

from kassay.plugin.cases import ContractError
from kassay_ascend import cann
from kassay_ascend.building import program_in
from kassay_ascend.processes import open_files, run_logged
from kassay_ascend.request import BACKEND, Request, Response, RunnerError

RUNNER = "DEVICE_VALIDATION_RUNNER"
OUR_RUNNER = (sys.executable, "-m", "kassay_ascend.runner")


def run_request(request: Request, folder: Path, subject: str, seconds: float, variables: Mapping[str, str]) -> Response:
    request.write(path := folder / "request.json")
    try:
        request.require_sound()  # Here too, since another runner may not.
    except RunnerError as error:
        raise ContractError(error.code, f"{subject}: {error}", "execution") from error
    try:
        return ask([*(program_in(RUNNER) or OUR_RUNNER), "--request", path], folder, subject, seconds, variables)
    except ContractError as error:
        if error.code != "profiler_start_failed" or not request.profile_dir:
            raise
        # Autofuse's runner then launches nothing, though the kernel can still be checked.
        response = run_request(request.model_copy(update={"profile_dir": ""}), folder, subject, seconds, variables)
        return response.model_copy(update={"profiler_error": str(error)})


def ask(
    command: Sequence[object], folder: Path, subject: str, seconds: float, variables: Mapping[str, str]
) -> Response:
    """The response has `executed_on`, whether or not the runner gave it."""
    used_driver = False

    def watch(pid: int) -> bool:
        nonlocal used_driver
        return (used_driver := cann.DRIVER in open_files(pid))

    trouble = run_logged(
        command, log := folder / "runner.log", seconds, variables, watch if cann.has_driver() else None
    )
    response = _last_response(log)
    if response is not None and (response.error_code or response.stage_status != "passed"):
        reason = response.reason or f"the runner says {response.stage_status}."
        raise ContractError(response.error_code or "runner_failed", f"In {subject}: {reason}", "execution")
    if trouble or response is None:
        raise ContractError(
            "runner_failed", f"In {subject} the runner {trouble or 'printed no sound response.'}", "execution"
        )
    if response.executed_on is None or response.backend == "host_fake":
        # A chip in the machine is no evidence that this runner used it.
        response.executed_on = "hardware" if used_driver and response.backend == BACKEND else "mock"
    return response


def _last_response(log: Path) -> Response | None:
    """CANN and the kernel may print before it, and after it."""
    for line in reversed(log.read_bytes().splitlines()):
        with suppress(ValidationError):
            return Response.model_validate_json(line)
    return None


def profiled_launches(request: Request, response: Response) -> int:
    """Autofuse's runner does not say. It gives a module a second round of `repeat` launches, and an aclnn op none."""
    return response.profiled_launches or request.warmup + request.repeat * (2 if request.module else 1)
