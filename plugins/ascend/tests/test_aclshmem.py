"""SHMEM on the device `npu`, against a fake of cann-shmem that records its calls."""

import json
import os
import re
import runpy
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

from kassay.plugin.devices import Seat, Team, UsageError
from kassay.results import Verdict
from kassay.targets import DEFAULT_TARGET
from kassay.workflows.check.isolated import SERVICE
from kassay.workflows.check.options import CheckOptions
from kassay.workflows.check.stages import check_file
from kassay.workflows.processes.workers import ForkServer
from kassay_ascend.device import Npu
from operator_api import ShmemConfig, ShmemEngine

pytestmark = pytest.mark.host
FAKES = Path(__file__).with_name("fake_shmem")
MTE = ShmemConfig(ShmemEngine.MTE, 4096)


class SecondMachine(Team):
    """Rank 3 of 4, on card 1. The others answer as it does, but for what `theirs` replaces."""

    def __init__(self):
        super().__init__(Seat(rank=3, world_size=4, local_rank=1, local_size=2))
        self.theirs = {None: "tcp://first:1"}

    def gather(self, value):
        return [self.theirs.get(value, value)] * 3 + [value]


@pytest.fixture
def shmem(monkeypatch):
    fake = SimpleNamespace(**runpy.run_path(FAKES / "shmem.py"))
    monkeypatch.setitem(sys.modules, "shmem", fake)
    return fake


@pytest.fixture
def npu(shmem):
    npu = Npu(DEFAULT_TARGET)
    npu.team, npu.torch_device, npu.synchronize = SecondMachine(), torch.device("cpu"), lambda: shmem.record("wait")
    return npu


def names(calls):
    return " ".join(name for name, *_ in calls)


@pytest.mark.parametrize(("engine", "number"), [(ShmemEngine.MTE, 1), (ShmemEngine.UDMA, 8)])
def test_the_calls_come_in_order_with_the_local_rank(npu, shmem, engine, number):
    with npu.shared_pool(ShmemConfig(engine, 4096)), npu.allocate_shared((2, 3), torch.float16) as shared:
        address = shared.local.data_ptr()
    assert [
        ["tls", False, ""],
        ["init", 3, 4, 4096, number, "tcp://first:1"],
        ["create", [2, 3], "torch.float16", 1],
        ["wait"],
        ["wait"],
        ["free", address],
        ["wait"],
        ["finalize"],
    ] == shmem.CALLS


def test_all_is_given_back_after_an_error_and_by_the_old_name(npu, shmem):
    shmem.aclshmem_finialize = vars(shmem).pop("aclshmem_finalize")
    with pytest.raises(MemoryError), npu.shared_pool(MTE), npu.allocate_shared((2,), torch.int8):  # noqa: SIM117
        with npu.allocate_shared((4096,), torch.int8):
            pytest.fail("the pool has no room")
    assert names(shmem.CALLS) == "tls init create wait wait free wait finalize"


@pytest.mark.parametrize(
    ("failing", "calls"), [("tls", "tls"), ("init", "tls init"), ("finalize", "tls init wait finalize")]
)
def test_an_error_code_is_an_error(npu, shmem, failing, calls):
    shmem.CODES[failing] = -3
    with pytest.raises(UsageError, match=f"{failing}.* code -3"), npu.shared_pool(MTE):
        assert failing == "finalize"
    assert names(shmem.CALLS) == calls


def test_a_rank_that_started_finalises_if_another_did_not(npu, shmem):
    start = shmem.aclshmem_init
    shmem.aclshmem_init = lambda attributes: npu.team.theirs.update({0: 7}) or start(attributes)
    with pytest.raises(UsageError, match="code 7 on rank 0"), npu.shared_pool(MTE):
        pytest.fail("rank 0 has no pool")
    assert names(shmem.CALLS) == "tls init wait finalize"


def test_what_the_library_lacks_is_named_before_it_starts(npu, shmem, monkeypatch):
    del shmem.OpEngineType.UDMA
    with pytest.raises(UsageError, match="UDMA"), npu.shared_pool(ShmemConfig(ShmemEngine.UDMA, 1)):
        pytest.fail("there is no such engine")
    monkeypatch.setitem(sys.modules, "shmem", None)
    with pytest.raises(UsageError, match="cann-shmem"):
        npu.shared_pool(MTE)
    assert shmem.CALLS == []


def test_unlike_or_empty_requests_never_reach_the_library(npu, shmem):
    npu.team.theirs["torch.int8 of shape (2,)"] = "torch.int8 of shape (3,)"
    with npu.shared_pool(MTE), npu.allocate_shared((0, 3), torch.int8) as shared:
        assert shared.local.shape == (0, 3)
        with pytest.raises(ValueError, match="alike"), npu.allocate_shared((2,), torch.int8):
            pytest.fail("the heaps would differ")
    assert "create" not in names(shmem.CALLS)


def test_peers_are_where_the_library_says(npu, shmem):
    shmem.aclshmem_ptr = lambda address, rank: 1000 + rank
    shmem.construct_tensor_from_ptr = lambda address, shape, dtype, device: torch.full(shape, address, dtype=dtype)
    with npu.shared_pool(MTE), npu.allocate_shared((), torch.int32) as shared:
        shared.local.fill_(5)
        assert [each.item() for each in shared.peers()] == [1000, 1001, 1002, 5]
        shmem.aclshmem_ptr = lambda address, rank: 0
        with pytest.raises(RuntimeError, match="no address"):
            shared.peers()


OPERATOR = """\
import torch
from operator_api import *
DTYPE = torch.float32
SHMEM = ShmemConfig(engine=ShmemEngine.MTE, local_mem_size=64)
def make_cases(runtime):
    return {cases}
def golden(x):
    return x * 2
def build_plan(context):
    out = context.shmem_tensor(context.case.input_shapes[0])
    return LaunchPlan(lambda: {launch}, out)
"""
DOUBLE = "out.copy_(context.inputs.args[0] * 2)"


@pytest.fixture(scope="module")
def server():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONPATH", str(FAKES), prepend=os.pathsep if os.environ.get("PYTHONPATH") else None)
        with ForkServer(SERVICE) as server:
            yield server


@pytest.mark.parametrize(
    ("cases", "launch", "verdict"),
    [
        ("[OperatorCase(((16,),)), OperatorCase(((3,),))]", DOUBLE, Verdict.PASSED),
        ("[OperatorCase(((16,),))]", "None", Verdict.WRONG),
        ("[OperatorCase(((16,),))]", "1 / 0", Verdict.ERROR),
        ("7", DOUBLE, None),
    ],
)
def test_each_rank_of_a_check_frees_all_and_finalises(server, tmp_path, cases, launch, verdict):
    (path := tmp_path / "op.py").write_text(OPERATOR.format(cases=cases, launch=launch))
    options = CheckOptions(device="fake_npu", num_cards=2, declared_only=True, timeout=60)
    try:
        found = check_file(path, options, server=server).verdict
    except UsageError:
        found = None
    assert found is verdict
    ranks = [[json.loads(line) for line in log.read_text().splitlines()] for log in tmp_path.glob("*.calls")]
    assert sorted(calls[1][1] for calls in ranks) == [0, 1]
    assert len({calls[1][5] for calls in ranks}) == 1
    for calls in ranks:
        assert re.fullmatch(f"tls init (create free ){'+' if verdict else '*'}finalize", names(calls))
        assert all(call[3] == calls[1][1] for call in calls if call[0] == "create")
