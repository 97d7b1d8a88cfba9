import os
import textwrap
from pathlib import Path

import pytest

from kassay.workflows.bisect.stages import SERVICE, bisect_file
from kassay.workflows.check.options import CheckOptions
from kassay.workflows.processes.workers import ForkServer

DEVICE = Path(__file__).parents[1] / "cases" / "faulty_device"


@pytest.fixture(scope="package")
def server():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONPATH", os.pathsep.join(filter(None, (os.environ.get("PYTHONPATH"), str(DEVICE)))))
        server = ForkServer(SERVICE)
    with server:
        yield server


@pytest.fixture
def bisect(server, operator_path):
    def bisect(source, device="cpu", keep=None):
        operator_path.write_text(textwrap.dedent(source), encoding="utf-8")
        return bisect_file(operator_path, CheckOptions(device=device), keep=keep, server=server)

    return bisect


@pytest.fixture
def line_of():
    def line_of(source, text):
        (number,) = (number for number, line in enumerate(source.splitlines(), 1) if text in line)
        return number

    return line_of
