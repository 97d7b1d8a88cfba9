"""Faults that show only when a kernel is run again under other conditions."""

import pytest

from kassay.results import Verdict

TRITON = """
    import triton
    import triton.language as tl
    """
ROW_SUM = """
    def golden(x):
        return x.sum(1)
    @triton.jit
    def kernel(x_ptr, out_ptr, width, BLOCK: tl.constexpr):
        cols = tl.arange(0, BLOCK)
        row = x_ptr + tl.program_id(0).to(tl.int64) * width + cols
        harmless = tl.where(cols < width, tl.load(row, mask=cols < width), 0.0)
        x = tl.load(row, mask=cols < width{other})  # here
        tl.store(out_ptr + tl.program_id(0), tl.sum(x + harmless) / 2)
    def custom_op(x):
        out = x.new_empty(len(x))
        kernel[(len(x),)](x, out, x.shape[1], BLOCK=128)
        return out
    """
MATMUL = """
    def make_cases(runtime):
        return [OperatorCase(((32, 32), (32, 32)))]
    def golden(a, b):
        return a @ b
    @triton.jit
    def kernel(a_ptr, b_ptr, out_ptr):
        at = tl.arange(0, 32)[:, None] * 32 + tl.arange(0, 32)[None, :]
        tl.store(out_ptr + at, tl.dot(tl.load(a_ptr + at), tl.load(b_ptr + at)) * {scale})  # here
    def custom_op(a, b):
        kernel[(1,)](a, b, out := torch.empty_like(a))
        return out
    """


def faults(result):
    return [finding for finding in result.findings if finding.verdict is not Verdict.PASSED]


def test_masked_lanes_that_reach_the_output_are_fragile(check, marked):
    (finding,) = faults(check(TRITON, ROW_SUM.format(other="")))
    assert (finding.kind, finding.verdict) == ("masked-lanes", Verdict.FRAGILE)
    assert [suspect.line for suspect in finding.suspects] == marked()


def test_masked_lanes_that_are_dropped_are_no_finding(check):
    assert check(TRITON, ROW_SUM.format(other=", other=0.0")).verdict is Verdict.PASSED


def test_loss_that_tf32_explains_is_a_note(check, marked):
    result = check(TRITON, MATMUL.format(scale=1.0))
    assert [(note.kind, note.verdict, note.suspects[0].line) for note in result.findings] == [
        ("tf32", Verdict.PASSED, *marked())
    ]


def test_an_error_the_size_of_tf32_s_does_not_hide_behind_it(check):
    assert check(TRITON, MATMUL.format(scale=1.0005)).verdict is Verdict.WRONG


@pytest.mark.parametrize("blocks", [(64, 128, 256), (256, 64, 128)])
def test_every_autotune_config_is_checked(check, marked, blocks):
    result = check(
        TRITON,
        f"""
        @triton.autotune([triton.Config(dict(BLOCK=block)) for block in {blocks}], key=[])  # here
        @triton.jit
        def kernel(x_ptr, out_ptr, n, BLOCK: tl.constexpr):
            at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
            tl.store(out_ptr + at, tl.load(x_ptr + at) * 2)
        def custom_op(x):
            out = torch.zeros_like(x)
            kernel[lambda meta: (x.numel() // meta["BLOCK"],)](x, out, x.numel())
            return out
        """,
    )
    (finding,) = faults(result)
    assert (finding.kind, finding.case["WIDTH"], finding.suspects[0].line) == ("autotune-config", 32, *marked())
    assert "256" in finding.message


def test_a_fault_counts_even_if_the_op_swallows_it(check, marked):
    result = check(
        TRITON,
        """
        @triton.jit
        def kernel(x_ptr):
            tl.store(x_ptr + 4096, 1.0)  # here
        def custom_op(x):
            try:
                kernel[(1,)](x)
            except Exception:
                pass
            return x * 2
        """,
    )
    assert [(each.verdict, each.suspects[0].line) for each in faults(result)] == [(Verdict.UNSAFE, *marked())]


def test_a_threshold_that_no_input_crossed_gets_a_case(check):
    result = check(
        TRITON,
        """
        @triton.jit
        def kernel(x_ptr, out_ptr):
            x = tl.load(x_ptr + tl.program_id(0))
            tl.store(out_ptr + tl.program_id(0), tl.where(x > 3000.0, x, x * 2))
        def custom_op(x):
            kernel[(x.numel(),)](x.contiguous(), out := x.new_empty(x.shape))
            return out
        """,
        declared_only=False,
    )
    assert [finding.case["threshold"] for finding in faults(result)] == [3000]


DOUBLE = """
    @triton.jit
    def kernel(x_ptr, out_ptr, COUNT: tl.constexpr):
        at = tl.arange(0, COUNT)
        tl.store(out_ptr + at, 2 * tl.load(x_ptr + at))
        {extra}  # here
    def custom_op(x):
        kernel[(1,)](x, out := torch.empty_like(x), x.numel())
        return out
    """


@pytest.mark.parametrize(
    ("extra", "kind"), [("tl.store(x_ptr, 0.0)", "changed-input"), ("tl.arange(0, 3)", "exception")]
)
def test_a_changed_input_and_a_compiler_error_name_the_kernels_line(check, marked, extra, kind):
    (finding,) = faults(check(TRITON, DOUBLE.format(extra=extra)))
    assert (finding.kind, [finding.suspects[0].line]) == (kind, marked())
