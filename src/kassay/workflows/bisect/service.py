"""What a worker of `bisect` does with an operator file, besides checking it."""

from contextlib import suppress
from pathlib import Path

from kassay.checkpoints.declared import Declared
from kassay.checkpoints.experiment import Experiment
from kassay.checkpoints.wording import Bisection
from kassay.errors import CaseFailed
from kassay.results import Finding
from kassay.workflows.check import service as file_service
from kassay.workflows.check.options import Inquest, Request

preload = file_service.preload


class Service(file_service.Service):
    def count_declared(self, request: Request) -> int:
        """Raises `UsageError` if the two sides declare different checkpoints."""
        self._choose_threads(request)
        with suppress(CaseFailed):  # The check has reported it.
            return len(Declared(Experiment(self._examiner.trial(request))).sites)
        return 0

    def bisect(self, finding: Finding, inquest: Inquest, keep: Path | None) -> Bisection:
        self._choose_threads(inquest.request)
        return self._examiner.bisect(finding, inquest, keep)
