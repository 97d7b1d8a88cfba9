"""`kassay plan`: check a plan file in a worker, so that an endless loop or an exit becomes a finding."""

from collections.abc import Callable
from contextlib import closing
from pathlib import Path

from kassay.errors import UsageError, WorkerLost
from kassay.results import Result
from kassay.workflows.processes.workers import ForkServer

SERVICE = "kassay.workflows.plan.service"


def check_plan_file(
    path: Path,
    *,
    profile: Path | None = None,
    timeout: float,
    progress: Callable[[str], object] = str,
    echo: Callable[[bytes], object] | None = None,
) -> Result:
    """`profile` takes the place of the file's own PROFILE."""
    if not timeout > 0:
        raise UsageError(f"The timeout must be more than 0 seconds, not {timeout:g}.")
    settings = path.absolute(), profile and profile.absolute()
    with ForkServer(SERVICE) as server, closing(server.start(settings, echo)) as worker:
        try:
            return worker.call("check", timeout=timeout, announce=progress)
        except WorkerLost as loss:
            return Result(operator=path.stem, platform=None, seed=0, findings=(loss.finding,))
