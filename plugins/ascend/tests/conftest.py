import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest

import kassay_ascend
from kassay.cases.options import CaseOptions, Mode
from kassay.render.case import render_runs
from kassay.workflows.case.stages import run_case
from kassay.workflows.case.torch_backend import SERVICE
from kassay.workflows.processes.workers import ForkServer

HERE = Path(__file__).parent
SELF_TEST = Path(kassay_ascend.__file__).with_name("self_test")


@pytest.fixture(scope="session")
def case_server():
    with ForkServer(SERVICE) as server:
        yield server


@pytest.fixture(scope="session")
def mock_toolkit(tmp_path_factory):
    if shutil.which("gcc") is None:
        pytest.skip("the mock runtime needs gcc")
    home = tmp_path_factory.mktemp("cann")
    for folder in ("lib64", "tools/profiler/bin"):
        (home / folder).mkdir(parents=True)
    shutil.copy(HERE / "mock" / "msprof", home / "tools/profiler/bin")
    command = ["gcc", "-shared", "-fPIC", HERE / "mock" / "mock_acl.c", "-o", home / "lib64" / "libascendcl.so"]
    subprocess.run(command, check=True)
    return home


@pytest.fixture
def ledger(mock_toolkit, monkeypatch, tmp_path):
    """Put the mock in CANN's place. It gives what was left held, the misuses and the launches, over all processes."""
    path = tmp_path / "ledger"
    path.touch()
    monkeypatch.setenv("ASCEND_HOME_PATH", str(mock_toolkit))
    monkeypatch.setenv("MOCK_LEDGER", str(path))
    monkeypatch.setenv("PYTHONPATH", str(HERE / "mock"), prepend=os.pathsep if os.environ.get("PYTHONPATH") else None)
    for name in ("AUTOFUSE_DEVICE_JIT", "DEVICE_VALIDATION_RUNNER", "DEVICE_VALIDATION_SQLITE_LIB_PATH"):
        monkeypatch.delenv(name, raising=False)
    return lambda: tuple(sum(abs(int(each)) for each in path.read_text().split()[column::3]) for column in range(3))


class Case:
    """A copy of the test case. `contract` is written when it is run."""

    def __init__(self, folder, server):
        self.folder, self._server = shutil.copytree(HERE / "case", folder / "case"), server
        for script in ("gen_input.py", "reference.py"):
            shutil.copy(SELF_TEST / script, self.folder)
        self.contract = json.loads((self.folder / "case.json").read_text())

    def run(self, *variants, **options):
        (self.folder / "case.json").write_text(json.dumps(self.contract))
        options = {"shapes": ((127, 129),), "mode": Mode.FUNCTIONAL, "soc_profile": "mock_chip", **options}
        chosen = CaseOptions(case=self.folder, variants=variants, output_dir=self.folder.parent / "out", **options)
        runs = run_case(chosen, server=self._server)
        self.text, self.exit_code = render_runs(runs).plain, max(run.status.exit_code for run in runs)
        return [json.loads((run.folder / "report.json").read_text()) for run in runs]


@pytest.fixture
def case(tmp_path, case_server, ledger):
    return Case(tmp_path, case_server)
