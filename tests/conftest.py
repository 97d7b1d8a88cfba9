import signal
import textwrap

import pytest

from kassay.workflows.check.isolated import SERVICE
from kassay.workflows.check.options import CheckOptions
from kassay.workflows.check.stages import check_file
from kassay.workflows.processes.workers import ForkServer

# A shell's background job ignores Ctrl-C, and the tests that send one would never end.
signal.signal(signal.SIGINT, signal.default_int_handler)

# What a test's own source does not define again.
PRELUDE = """\
import torch
from operator_api import *

DTYPE = torch.float32


def make_cases(runtime):
    return [OperatorCase(((4, width),), {"ROWS": 4, "WIDTH": width}) for width in (32, 64)]


def golden(x):
    return x * 2
"""


@pytest.fixture(scope="session")
def check_path():
    with ForkServer(SERVICE) as server:
        yield lambda path, **options: check_file(path, CheckOptions(device="cpu", **options), server=server)


@pytest.fixture
def operator_path(tmp_path):
    return tmp_path / "op.py"


@pytest.fixture
def check(check_path, operator_path):
    """Check the declared cases of an operator file that is the prelude and then `sources`."""

    def check(*sources, **options):
        operator_path.write_text(PRELUDE + "".join(map(textwrap.dedent, sources)), encoding="utf-8")
        return check_path(operator_path, **{"declared_only": True, **options})

    return check


@pytest.fixture
def marked(operator_path):
    """The numbers of the lines that end in `# here`."""
    return lambda: [
        number for number, line in enumerate(operator_path.read_text().splitlines(), 1) if line.endswith("# here")
    ]
