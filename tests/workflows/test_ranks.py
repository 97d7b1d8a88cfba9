"""Several ranks stay in step whatever one of them finds, and a rank that is lost is named and leaves nothing behind."""

import tempfile

import psutil
import pytest
import torch

from kassay.errors import UsageError
from kassay.results import Verdict

SUM = """
    import os, time
    import torch.distributed as dist
    RANK = dist.get_rank()
    def make_cases(runtime):
        return [OperatorCase(((4, 32),), {"ROWS": 4, "WIDTH": 32})]
    def golden(x):
        total = x.clone()
        dist.all_reduce(total)
        return total
    def summed(x):
        parts = [torch.empty_like(x) for _ in range(dist.get_world_size())]
        dist.all_gather(parts, x)
        return sum(parts)
    """
TWO_CASES = """
    def make_cases(runtime):
        return [OperatorCase(((4, width),), {"WIDTH": width}) for width in (32, 64)]
    """
PEERS = """
    SHMEM = ShmemConfig(ShmemEngine.MTE, local_mem_size=4 * 32 * 4)
    def build_plan(context):
        (x,) = context.inputs.args
        mine, out = context.shmem_tensor(x.shape), context.empty(x.shape)
        everyones = context.peer_tensors(mine)
        def launch():
            publish(mine, x)
            context.runtime.barrier()
            out.copy_(sum(everyones))
            context.runtime.barrier()
        return LaunchPlan(launch, out)
    publish = torch.Tensor.copy_
    """
KERNEL = """
    import triton, triton.language as tl
    @triton.jit
    def copy(x, out, n):
        at = tl.arange(0, 256)
        tl.store(out + at, tl.load(x + at, mask=at < 128, other=0), mask=at < n)  # here
    @triton.jit
    def add(x, out):
        tl.atomic_add(out + tl.arange(0, 128), tl.load(x + tl.arange(0, 128)))
    """


def test_four_ranks_pass_with_their_own_values_and_cards(check, tmp_path):
    result = check(
        SUM,
        f"""
        def custom_op(x):
            torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
            with open({str(tmp_path)!r} + f"/{{RANK}}.first", "a") as stream:
                print(x[0, 0].item(), file=stream)
            return summed(x.to(torch.device("cuda", RANK)))
        """,
        num_cards=4,
    )
    assert (result.verdict, result.not_checked[3:]) == (Verdict.PASSED, ("generated cases",))
    assert len({path.read_text().split()[0] for path in tmp_path.glob("*.first")}) == 4


@pytest.mark.parametrize(
    ("fault", "kind"),
    [
        ("total * 1.5", "different-formula"),
        ("total + 2**-20", "different-formula"),
        ("total.bfloat16().float()", "precision"),
        ("total + torch.empty_like(x)", "uninitialised"),
        ("total + x.zero_()", "changed-input"),
    ],
)
def test_a_fault_on_one_rank_is_explained_and_names_it(check, fault, kind):
    source = f"""
        def custom_op(x):
            total = summed(x)
            return {fault} if RANK == 1 else total
        """
    finding = check(SUM, source, num_cards=2, timeout=30).findings[0]
    assert (finding.verdict, finding.kind) == (Verdict.WRONG, kind)
    assert "On rank 1:" in finding.message
    assert "rank 0" not in finding.message
    assert "--num-cards 2" in finding.repeat


def test_a_generated_case_that_fails_on_one_rank_is_fragile_and_one_that_all_refuse_is_not(check):
    source = """
        DOMAIN = Domain(layouts=(), values=("negative",), sizes={"ROWS": (4,), "WIDTH": (31, 32)})
        def custom_op(x):
            assert x.shape[1] == 32
            total = summed(x)
            return total.clamp(min=-50) * (1 + (RANK == 1 and bool(x.max() < 0)))
        """
    result = check(SUM, source, num_cards=2, declared_only=False)
    assert (result.verdict, result.findings[0].case.get("values")) == (Verdict.FRAGILE, "negative"), result.findings
    assert "On rank 1:" in result.findings[0].message


def test_a_view_with_gaps_is_refused_as_nccl_refuses_it(check):
    source = """
        input_factory = lambda case, runtime: (torch.randn(4, 64, device=runtime.device)[:, :32],)
        custom_op = lambda x: (dist.all_reduce(tensor=x), x)[1]
        """
    assert "must be contiguous" in check(SUM, source, num_cards=2).findings[0].message


def test_a_stray_store_that_keeps_a_rank_from_a_collective_call_is_unsafe(check, marked):
    source = """
        def custom_op(x):
            out = torch.empty_like(x)
            copy[(1,)](x, out, 128 + RANK)
            return summed(out)
        """
    finding = check(SUM, KERNEL, source, num_cards=2).findings[0]
    assert (finding.verdict, finding.suspects[0].line) == (Verdict.UNSAFE, marked()[0])
    assert finding.message.startswith("On rank 1:")


@pytest.mark.parametrize(
    ("statement", "kind", "words"),
    [
        ("os.kill(os.getpid(), 9)", "crash", "On rank 1: The custom op was killed"),
        ("time.sleep(1000)", "timeout", "On rank 1: The custom op timed out after 3 s"),
        ("return x", "timeout", "waiting for each other"),
    ],
)
def test_a_lost_rank_is_named_and_leaves_no_process_or_segment(
    check, marked, tmp_path, monkeypatch, statement, kind, words
):
    monkeypatch.setattr(tempfile, "tempdir", str(scratch := tmp_path / "scratch"))
    scratch.mkdir()
    source = f"""
        with open({str(tmp_path / "pids")!r}, "a") as stream:
            print(os.getpid(), file=stream)
        SHMEM = ShmemConfig(ShmemEngine.MTE, 2**20)
        def build_plan(context):
            (x,) = context.inputs.args
            out = context.shmem_tensor(x.shape)
            # A segment with no name cannot outlive the processes that map it.
            shared = [line for line in open("/proc/self/maps") if " rw-s " in line]
            assert shared and all(line.endswith("(deleted)\\n") for line in shared), shared
            def launch():
                if RANK == 1 and x.shape[1] == 32:
                    {statement}  # here
                out.copy_(summed(x))
            return LaunchPlan(launch, out)
        """
    result = check(SUM, TWO_CASES, source, num_cards=2, timeout=3 if kind == "timeout" else 60)
    assert [case.verdict for case in result.cases] == [Verdict.ERROR, Verdict.PASSED]
    assert result.findings[0].kind == kind
    assert words in result.findings[0].message
    if "sleep" in statement:
        assert result.findings[0].suspects[0].line == marked()[0]
    assert not any(psutil.pid_exists(int(pid)) for pid in (tmp_path / "pids").read_text().split())
    assert not list(scratch.iterdir())


def test_ranks_read_each_others_symmetric_memory(check):
    result = check(SUM, "DTYPE = torch.bfloat16\n", PEERS, num_cards=2)
    assert result.verdict is Verdict.PASSED
    assert any("float64" in reason for reason in result.not_checked)


def test_a_missing_barrier_between_ranks_does_not_pass(check):
    result = check(SUM, PEERS.replace("context.runtime.barrier()", "time.sleep(0.02)", 1), num_cards=2)
    # On a busy machine a rank may be late of its own accord, and then the op is plainly wrong.
    assert result.findings[0].kind == "rank-race" or result.verdict is Verdict.WRONG


def test_symmetric_memory_starts_poisoned(check):
    result = check(SUM, PEERS, "publish = torch.Tensor.add_\n", num_cards=2)
    assert result.findings[0].kind == "uninitialised"


def test_symmetric_memory_must_be_alike_on_all_ranks(check):
    result = check(SUM, PEERS.replace("shmem_tensor(x.shape)", "shmem_tensor(1 + RANK)"), num_cards=2)
    assert "rank 1 for torch.float32 of shape (2,)" in result.findings[0].message


def test_atomics_between_ranks_are_not_judged_on_the_engine(check):
    source = "publish = lambda mine, x: add[(1,)](x, mine.zero_())\n"
    assert check(SUM, KERNEL, PEERS, source, num_cards=2).verdict is Verdict.UNCHECKED


def test_sends_in_a_narrow_type_are_no_different_formula(check):
    source = """
        DTYPE = torch.bfloat16
        def golden(x):
            parts = [torch.empty_like(x) for _ in range(2)]
            dist.all_gather(parts, x * 1.7)
            return parts[1] if RANK == 0 else None
        def custom_op(x):
            if RANK == 1:
                return dist.send(x * 1.7, 0)
            dist.recv(out := torch.empty_like(x), 1)
            return out
        """
    assert check(SUM, source, num_cards=2).verdict is Verdict.PASSED


def test_each_rank_saves_its_own_failure(check, tmp_path):
    check(SUM, "custom_op = lambda x: summed(x) * (1 + RANK)\n", num_cards=2, save_failure=tmp_path)
    first, second = (torch.load(tmp_path / f"case-1-rank-{rank}.pt") for rank in range(2))
    assert torch.equal(second["custom"], 2 * (first["args"][0] + second["args"][0]))


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ("make_cases = lambda runtime: [OperatorCase(((4,),))] * (1 + RANK)", "1 cases on rank 0 and 2 on rank 1"),
        ("assert RANK == 0", "^On rank 1: op.py cannot be imported"),
    ],
)
def test_a_file_that_is_invalid_on_one_rank_is_refused(check, source, words):
    with pytest.raises(UsageError, match=words):
        check(SUM, "custom_op = summed\n", source, num_cards=2)
