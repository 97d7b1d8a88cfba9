import linecache

import pytest

from kassay.engine import EngineOptions, running
from kassay.errors import KernelError


@pytest.fixture
def session():
    with running(EngineOptions()) as session:
        yield session


@pytest.fixture
def fault(session):
    """Run a launch that must fail. Gives its finding and the text of each suspect line."""

    def run(launch):
        with pytest.raises(KernelError) as caught:
            launch()
        finding = caught.value.finding
        assert finding in session.findings
        return finding, [linecache.getline(suspect.file, suspect.line).strip() for suspect in finding.suspects]

    return run
