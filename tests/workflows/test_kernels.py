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
    [fault] = faults(result)
    assert fault.verdict is Verdict.UNSAFE
    assert fault.message.startswith(f"op.py:{marked()[0]} stores")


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


def test_a_minimum_over_masked_lanes_is_fragile(check):
    source = ROW_SUM.format(other="").replace("x.sum(1)", "x.amin(1)").replace("tl.sum(x + harmless) / 2", "tl.min(x)")
    assert [finding.kind for finding in faults(check(TRITON, source))] == ["masked-lanes"]


def test_a_result_that_hangs_on_the_order_of_programs_is_unsafe(check, marked):
    source = """
    def golden(x):
        return x.sum(1).cumsum(0)
    @triton.jit
    def kernel(x_ptr, carry_ptr, out_ptr, WIDTH: tl.constexpr):
        total = tl.sum(tl.load(x_ptr + tl.program_id(0) * WIDTH + tl.arange(0, WIDTH)))
        before = tl.atomic_add(carry_ptr, total)  # here
        tl.store(out_ptr + tl.program_id(0), before + total)
    def custom_op(x):
        kernel[(len(x),)](x, x.new_zeros(1), out := x.new_empty(len(x)), x.shape[1])
        return out
    """
    (finding,) = faults(check(TRITON, source))
    assert (finding.kind, finding.verdict, [finding.suspects[0].line]) == ("program-order", Verdict.UNSAFE, marked())


@pytest.mark.parametrize(("beta", "verdict"), [(0.999, Verdict.PASSED), (0.99901, Verdict.WRONG)])
def test_the_rounding_of_a_float_argument_is_a_note_and_another_value_is_not(check, beta, verdict):
    source = f"""
    def golden(x):
        return (1 - 0.999) * x
    @triton.jit
    def kernel(x_ptr, out_ptr, beta, COUNT: tl.constexpr):
        tl.store(out_ptr + tl.arange(0, COUNT), (1 - beta) * tl.load(x_ptr + tl.arange(0, COUNT)))
    def custom_op(x):
        kernel[(1,)](x, out := torch.empty_like(x), {beta}, x.numel())
        return out
    """
    result = check(TRITON, source)
    assert result.verdict is verdict
    assert ("rounded-scalars" in [finding.kind for finding in result.findings]) == (verdict is Verdict.PASSED)


def test_an_atomic_minimum_into_fresh_memory_is_wrong(check):
    source = """
    def golden(x):
        return x.min()
    @triton.jit
    def kernel(x_ptr, out_ptr, COUNT: tl.constexpr):
        tl.atomic_min(out_ptr, tl.min(tl.load(x_ptr + tl.arange(0, COUNT))))
    def custom_op(x):
        kernel[(1,)](x, out := x.new_empty(()), x.numel())
        return out
    """
    assert [finding.kind for finding in faults(check(TRITON, source))] == ["uninitialised"]


def test_a_workspace_made_on_import_is_poisoned(check):
    source = """
    WORKSPACE = torch.empty(1)
    def custom_op(x):
        return x * 2 + WORKSPACE * 0
    """
    assert check(source).verdict is Verdict.WRONG


STRIDED_SUM = """
    def make_cases(runtime):
        return [OperatorCase(((4, width),) * 2, {{"ROWS": 4, "WIDTH": width}}) for width in (32, 64)]
    def golden(x, y):
        return x + y
    @triton.jit
    def kernel(x_ptr, y_ptr, out_ptr, x_row, x_step, y_row, y_step, width, BLOCK: tl.constexpr):
        row, cols = tl.program_id(0), tl.arange(0, BLOCK)
        x = tl.load(x_ptr + row * x_row + cols * x_step, cols < width, 0.0)
        y = tl.load(y_ptr + row * y_row + cols * y_step, cols < width, 0.0)
        tl.store(out_ptr + row * width + cols, x + y, cols < width)
    def custom_op(x, y):
        rows, width = x.shape
        kernel[({rows},)](x, y, out := x.new_empty(x.shape), *x.stride(), *{y}.stride(), width, {block})
        return out
    """


@pytest.mark.parametrize(
    ("fault", "case"),
    [
        ({}, None),
        ({"y": "x"}, ("layout", "mixed")),
        ({"rows": "min(rows, 132)"}, ("ROWS", 173)),
        ({"block": "min(4096, triton.next_power_of_2(width))"}, ("WIDTH", 8195)),
    ],
)
def test_generated_cases_find_borrowed_strides_and_capped_launches(check, fault, case):
    source = STRIDED_SUM.format(**{"y": "y", "rows": "rows", "block": "triton.next_power_of_2(width)", **fault})
    found = faults(check(TRITON, source, declared_only=False))
    assert [(finding.verdict, case in finding.case.items()) for finding in found] == [(Verdict.FRAGILE, True)] * bool(
        case
    )


def test_a_backward_pass_is_tried_with_an_expanded_gradient(check):
    source = """
    GRADIENTS = True
    class Double(torch.autograd.Function):
        @staticmethod
        def forward(context, x):
            return x * 2
        @staticmethod
        def backward(context, upstream):
            return upstream * (2 if upstream.stride(0) else 3)
    custom_op = Double.apply
    """
    assert [finding.case["layout"] for finding in faults(check(source, declared_only=False))] == ["expanded"]
