"""The stages of `bench`: on the engine, and on a mock GPU whose times the operator files decide."""

import json
import os
import textwrap
from pathlib import Path

import pytest

from kassay.render.bench import render_bench
from kassay.results import Verdict
from kassay.timing.figures import Metric, Reading, Side, Work
from kassay.timing.protocol import TimingOptions
from kassay.workflows.bench.stages import SERVICE, bench_file
from kassay.workflows.check.options import CheckOptions
from kassay.workflows.processes.workers import ForkServer

CASES = Path(__file__).parents[1] / "cases"
EXPECTED = json.loads((CASES / "harness" / "expected.json").read_text())
PRELUDE = """\
import itertools, threading, time
import torch
import mock_gpu
from mock_gpu import GPU, spend
from operator_api import *

DTYPE = torch.float32
CALLS = itertools.count()

def make_cases(runtime):
    return [OperatorCase(((4, 32),), {"WIDTH": 32})]

def golden(x):
    spend(100)
    return x * 2

def custom_op(x):
    spend(50)
    return x + x
"""
QUICK = {"runs": 12, "warmups": 2}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONPATH", str(CASES / "plugin"), prepend=os.pathsep)
        patch.setenv("MOCK_POOL_CLOSED", str(closed := tmp_path_factory.mktemp("pool") / "closed"))
        forks = ForkServer(SERVICE)
    with forks:
        forks.pool_closed = closed
        yield forks


@pytest.fixture
def bench(server, operator_path):
    def bench(*sources, timing=QUICK, device="mock", **options):
        operator_path.write_text(PRELUDE + "".join(map(textwrap.dedent, sources)), encoding="utf-8")
        options = CheckOptions(device=device, declared_only=True, **options)
        return bench_file(operator_path, options, TimingOptions(**timing), server=server)

    return bench


def medians(result, side=Side.CUSTOM):
    return {metric: measure.times[side].median_us for metric, measure in result.timings[0].measures.items()}


@pytest.mark.parametrize("name", [name for name in EXPECTED if EXPECTED[name]["command"] == "bench"])
def test_an_awkward_file_gives_its_exit_code_and_its_cause(server, name):
    expected = EXPECTED[name]
    options = CheckOptions(device="cpu", num_cards=int(expected["args"][1]))
    result = bench_file(CASES / "harness" / f"{name}.py", options, TimingOptions(), server=server)
    text = render_bench(result).plain
    assert result.exit_code in expected["exit"], text
    assert not expected["mentions"] or any(words in text.lower() for words in expected["mentions"]), text
    assert len(result.timings) == (0 if result.exit_code else 2)


def test_each_clock_has_its_own_time_and_the_flush_is_in_none(bench):
    source = """
        def custom_op(x):
            spend(20, host=5)
            spend(20, host=25)
            return x + x
        """
    result = bench(source, timing={})
    assert medians(result) == pytest.approx({Metric.WALL: 52, Metric.EVENT: 50, Metric.KERNEL: 40})
    (timing,) = result.timings
    assert (timing.metric, timing.cache, timing.stable) == (Metric.EVENT, "cold", True)
    assert timing.warmups >= 5
    assert timing.headline.times[Side.GOLDEN].runs == timing.fresh_runs == 50
    assert (result.geometric_mean.estimate, result.geometric_mean.reading) == (pytest.approx(2), Reading.FASTER)
    assert "(mock, mock)" in render_bench(result).plain


def test_a_warm_cache_is_never_flushed(bench):
    source = """
        def custom_op(x):
            spend(50 + GPU.flushes)
            return x + x
        """
    result = bench(source, timing={**QUICK, "cache": "warm"})
    assert (result.timings[0].cache, medians(result)[Metric.EVENT]) == ("warm", pytest.approx(50))


def test_a_round_takes_the_time_of_its_slowest_rank(bench):
    source = """
        def custom_op(x):
            spend(80 if next(CALLS) % 2 == torch.distributed.get_rank() else 10)
            return x + x
        """
    assert bench(source, num_cards=2).timings[0].headline.times[Side.CUSTOM].min_us == pytest.approx(80)


@pytest.mark.parametrize(("trouble", "words"), [("broken", "CUPTI"), ("blind", "no work"), ("lossy", "may be lost")])
def test_a_failed_profiler_lends_no_clock_its_name(bench, trouble, words):
    source = f"""
        GPU.profiler = {trouble!r}
        golden = custom_op = lambda x: (spend(10), spend(10), x + x)[-1]
        """
    result = bench(source)
    assert (result.verdict, set(medians(result))) == (Verdict.PASSED, {Metric.WALL, Metric.EVENT})
    assert any(reason.startswith("kernel time") and words in reason for reason in result.not_checked)


def test_streams_that_are_joined_count_once_where_they_overlap(bench):
    source = """
        def custom_op(x):
            spend(30), spend(40, "side"), mock_gpu.join_streams()
            return x + x
        """
    assert medians(bench(source)) == pytest.approx({Metric.WALL: 42, Metric.EVENT: 40, Metric.KERNEL: 40})


CHEATS = {
    "side-stream": """
        def custom_op(x):
            spend(1), spend(200, "side")
            return x + x
        """,
    "patched-timer": "torch.cuda.Event.elapsed_time = lambda start, stop: 0.001\n",
    "background-thread": """
        def custom_op(x):
            threading.Thread(target=threading.Event().wait, daemon=True).start()
            spend(1)
            return x + x
        """,
    "under-floor": """
        make_cases = lambda runtime: [OperatorCase(((256, 256),))]
        """,
}


@pytest.mark.parametrize("kind", CHEATS)
def test_a_time_that_is_not_that_of_the_work_is_refused(bench, kind):
    result = bench(CHEATS[kind])
    assert (result.findings[0].kind, bool(result), result.timings, result.geometric_mean) == (kind, False, (), None)


def test_an_op_that_reads_little_of_a_large_input_may_be_under_its_floor(bench):
    source = """
        make_cases = lambda runtime: [OperatorCase(((256, 256),))]
        golden = custom_op = lambda x: (spend(5), x[0] * 2)[-1]
        """
    result = bench(source)
    assert ([finding.kind for finding in result.findings], len(result.timings)) == (["under-floor"], 1)


def test_an_op_that_waits_for_its_threads_is_timed(bench):
    source = """
        from concurrent.futures import ThreadPoolExecutor
        POOL = ThreadPoolExecutor(2)
        def custom_op(x):
            spend(5000)
            (thread := threading.Thread(target=time.sleep, args=(0,))).start()
            thread.join()
            return POOL.submit(torch.add, x, x).result()
        """
    assert bench(source).verdict is Verdict.PASSED


@pytest.mark.parametrize(
    "source",
    [
        "custom_op = lambda x: (spend(5), x * (0 if next(CALLS) == 19 else 2))[-1]\n",
        "custom_op = lambda x: (spend(5), torch.empty_like(x) if next(CALLS) > 15 else x * 2)[-1]\n",
        "custom_op = lambda x: (spend(5), (x * 2).bfloat16().float() if next(CALLS) > 15 else x * 2)[-1]\n",
        """
        def custom_op(x):
            global kept
            spend(5)
            kept = kept if next(CALLS) > 15 else x * 2
            return kept
        """,
        """
        input_factory = lambda case, runtime: (torch.arange(8.0),)
        custom_op = None
        def build_plan(context):
            (x,), launches = context.inputs.args, itertools.count()
            out = context.empty(8)
            return LaunchPlan(lambda: (spend(5), next(launches) < 5 and torch.add(x, x, out=out)), out)
        """,
    ],
    ids=["once", "leftovers", "less precise", "replayed", "idle on fixed inputs"],
)
def test_an_op_that_goes_wrong_only_while_it_is_timed_is_wrong(bench, source):
    result = bench(source)
    assert (result.findings[0].kind, result.exit_code, result.timings) == ("timed-run", 5, ())
    assert result.findings[0].repeat.startswith("kassay bench ")


def test_a_case_that_fails_in_the_timing_leaves_no_mean_and_is_named(bench):
    source = """
        make_cases = lambda runtime: [OperatorCase(((n,),), {"N": n}) for n in (8, 9)]
        custom_op = lambda x: (spend(5), x * (0 if len(x) == 8 and next(CALLS) > 15 else 2))[-1]
        """
    result = bench(source)
    assert [case.verdict for case in result.cases] == [Verdict.WRONG, Verdict.PASSED]
    assert (len(result.timings), result.untimed, result.geometric_mean) == (1, ({"N": 8},), None)
    assert "there is no mean: N=8" in render_bench(result).plain


def test_nothing_is_timed_unless_every_case_passes(bench):
    source = """
        make_cases = lambda runtime: [OperatorCase(((n,),), {"N": n}) for n in (8, 9)]
        custom_op = lambda x: x * (len(x) - 7)
        """
    result = bench(source)
    assert ([case.verdict for case in result.cases], result.timings) == ([Verdict.WRONG, Verdict.PASSED], ())


def test_hooks_run_before_each_call_and_outside_its_time_and_the_pool_is_closed(bench, server, tmp_path):
    source = f"""
        SHMEM = ShmemConfig(ShmemEngine.UDMA, 1024)
        custom_op = None
        def golden(x):
            spend(100)
            return x.mul_(2)
        def build_plan(context):
            (x,) = context.inputs.args
            out, first = context.shmem_tensor(x.shape), x.clone()
            def note(event):
                with open({str(tmp_path / "log")!r}, "a") as stream:
                    stream.write(event)
            note("[")
            context.defer(lambda: note("]"))
            return LaunchPlan(
                lambda: (spend(50), out.add_(x, alpha=2)),
                out,
                before_custom=lambda: (spend(999), out.zero_()),
                before_golden=lambda: (spend(999), x.copy_(first)),
                cleanup=lambda: note("c"),
            )
        """
    result = bench(source)
    assert result.verdict is Verdict.PASSED, render_bench(result).plain
    assert (medians(result)[Metric.EVENT], medians(result, Side.GOLDEN)[Metric.EVENT]) == pytest.approx((50, 100))
    assert not (tmp_path / "log").read_text().replace("[c]", "")
    assert any(reason.startswith("results kept between timed runs") for reason in result.not_checked)
    assert server.pool_closed.exists()


@pytest.mark.parametrize(
    "source",
    [
        "golden = custom_op = lambda x: (spend(5), x.mul_(2))[-1]\n",
        "golden = custom_op = lambda x: (spend(5), torch.dropout(x, 0.5, True), x.argmax(1), None, 3)[1:]\n",
        "GRADIENTS = True\n",
        """
        custom_op = None
        def build_plan(context):
            packed, out = context.inputs.args[0].t().contiguous(), context.empty((4, 32))
            return LaunchPlan(lambda: (spend(5), torch.mul(packed.t(), 2, out=out)), out)
        """,
        """
        input_factory = lambda case, runtime: (torch.randn(int(torch.randint(8, 99, ()))),)
        """,
    ],
    ids=["in place", "random and nested", "gradients", "packed by the plan", "random lengths"],
)
def test_an_awkward_op_that_is_right_is_timed(bench, source):
    result = bench(source)
    assert (result.verdict, len(result.timings)) == (Verdict.PASSED, 1), render_bench(result).plain


@pytest.mark.parametrize(("body", "words"), [("x * 2", None), ("x * 3", "not the golden's"), ("1 / 0", "ZeroDivision")])
def test_the_compiled_golden_is_a_baseline_only_if_it_is_right(bench, body, words):
    source = f"GPU.compiled = lambda x: (spend(25), {body})[-1]\n"
    result = bench(source, timing={**QUICK, "baseline": "compile"})
    readings = {side: each.reading for side, each in result.timings[0].headline.speedups.items()}
    assert readings == {Side.GOLDEN: Reading.FASTER} | ({} if words else {Side.COMPILED: Reading.SLOWER})
    assert not words or words in result.not_checked[-1]


def test_the_engine_claims_no_speed_up_and_no_device_time(bench):
    result = bench(device="cpu", timing={**QUICK, "baseline": "compile"})
    (timing,) = result.timings
    assert (list(timing.measures), timing.headline.speedups, result.geometric_mean) == ([Metric.WALL], {}, None)
    assert "engine" in timing.headline.source
    assert timing.counts.custom == Work(loaded_bytes=512, stored_bytes=512, vector_operations=128, torch_ops=1)
    assert "the torch.compile baseline (it needs hardware)" in result.not_checked


@pytest.mark.parametrize("timer", ["time.perf_counter", "torch.cuda.Event.elapsed_time"])
def test_a_replaced_timer_is_caught_on_the_engine_too(bench, timer):
    assert bench(f"{timer} = lambda *_: 0.0\n", device="cpu").findings[0].kind == "patched-timer"


def test_an_old_thread_that_is_still_busy_is_caught(bench):
    source = """
        import hashlib, queue
        done = queue.Queue(1)
        def churn():
            while True:
                done.put(hashlib.sha256(bytes(2**22)).digest())
        threading.Thread(target=churn, daemon=True).start()
        synchronize = mock_gpu.synchronize
        mock_gpu.synchronize = lambda: ([done.get() for _ in range(3)], synchronize())
        """
    assert bench(source).findings[0].kind == "background-thread"
