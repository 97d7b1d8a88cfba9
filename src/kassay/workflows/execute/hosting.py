"""One process of a GPU program: the pretended GPU, the engine and poisoned memory, reporting to a journal."""

import atexit
import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import NoReturn

from kassay.devices.languages import Language, adopting
from kassay.engine import running
from kassay.engine.session import EngineOptions, Session
from kassay.pretend import gpu
from kassay.results import Finding
from kassay.tracing.poison import poisoned
from kassay.workflows.execute.journal import Journal, Record

HOSTS: list["Host"] = []
"""Innermost last."""


class _Reported(list[Finding]):
    """Passes each finding on at once, because the process may be killed before it ends."""

    def __init__(self, report: Callable[[], None]) -> None:
        super().__init__()
        self._report = report

    def append(self, finding: Finding) -> None:
        super().append(finding)
        self._report()


class Host:
    def __init__(self, journal: Journal, session: Session) -> None:
        self._journal, self._session = journal, session
        self._reported_findings = self._reported_launches = 0
        self.languages: list[Language] = []
        session.findings = _Reported(self.report)

    def report(self) -> None:
        session = self._session
        findings = tuple(session.findings[self._reported_findings :])
        launches = session.launches - self._reported_launches
        self.skip_reported()
        if findings or launches:
            used = frozenset(type(each) for each in self.languages if each.launches)
            kernels = frozenset(session.kernels)
            self._journal.write(Record(findings=findings, launches=launches, kernels=kernels, languages=used))

    def skip_reported(self) -> None:
        self._reported_findings, self._reported_launches = len(self._session.findings), self._session.launches

    def take_findings(self) -> list[Finding]:
        """Those since the last call. The engine then reports the same causes afresh."""
        self.report()
        findings = list(self._session.findings)
        self._session.findings.clear()
        self.skip_reported()
        return findings


@contextmanager
def hosting(journal: Journal) -> Iterator[Host]:
    options = EngineOptions(target=journal.target, follows_knobs=True)
    with gpu(journal.target, literal=True), running(options) as session, poisoned(0):
        host = Host(journal, session)
        HOSTS.append(host)
        try:
            with adopting(host.languages, interpreted=True, session=session):
                yield host
        finally:
            HOSTS.remove(host)
            host.report()


def host_for_good(journal: Journal) -> None:
    stack = ExitStack()
    host = stack.enter_context(hosting(journal))
    atexit.register(stack.close)
    os.register_at_fork(after_in_child=host.skip_reported)
    exit_at_once = os._exit

    def report_and_exit(status: int) -> NoReturn:
        host.report()
        exit_at_once(status)

    os._exit = report_and_exit  # It is how the children of multiprocessing end.
