"""Blocks whose sizes are no powers of two, against torch."""

import pytest
import torch

import kassay
from kassay.errors import KernelError

COMPOSE = """
    @triton.jit
    def compose(a, b, c, d):
        return a * c, b * c + d
    """


@pytest.mark.parametrize("shape", [(5, 7), (4, 33), (3, 16)])
def test_reductions_and_scans_see_no_padding(expect, shape):
    x, n = -torch.rand(shape) - 0.5, torch.randint(1, 99, shape, dtype=torch.int32)
    expected = {"tl.sum(x)": x.sum(), "tl.min(-x)": (-x).min()}
    for axis in (0, 1):
        expected |= {
            f"tl.sum(1 / x, {axis})": (1 / x).sum(axis),
            f"tl.max(x, {axis})": x.amax(axis),
            f"tl.max(x, {axis}, propagate_nan=True)": x.amax(axis),
            f"tl.argmax(x, {axis})": x.argmax(axis).int(),
            f"tl.min(n, {axis})": n.amin(axis),
            f"tl.cumsum(x + 1, {axis})": (x + 1).cumsum(axis),
            f"tl.cumsum(x + 1, {axis}, reverse=True)": (x + 1).flip(axis).cumsum(axis).flip(axis),
            f"tl.cumprod(x, {axis}, reverse=True)": x.flip(axis).cumprod(axis).flip(axis),
        }
    expect(expected, x=x, n=n)


@pytest.mark.parametrize("reverse", [False, True])
def test_a_scan_that_does_not_commute_keeps_its_order(expect, reverse):
    a, b = torch.rand(21), torch.randn(21)
    state, states = 0.0, torch.empty(21)
    for index in reversed(range(21)) if reverse else range(21):
        states[index] = state = state * a[index] + b[index]
    scan = f"_, h = tl.associative_scan((a, b), 0, compose, reverse={reverse})"
    expect({"h": states}, functions=COMPOSE, statements=[scan], a=a, b=b)


def test_a_dot_ignores_padding_that_is_not_finite(expect):
    a, b, c = torch.rand(5, 11) + 1, torch.rand(11, 6) + 1, torch.rand(3, 5, 5)
    expect({"tl.dot(1 / a, tl.log(b))": (1 / a) @ b.log(), "tl.dot(c + 1, c + 2)": (c + 1) @ (c + 2)}, a=a, b=b, c=c)


def test_shapes_change_as_in_torch(expect):
    x, v, pairs = torch.randn(6, 10), torch.randn(5), torch.randn(3, 2)
    index = torch.randint(0, 10, (6, 3), dtype=torch.int32)
    shapes = [(60,), (10, 6), (3, 2, 10), (15, 4), (6, 5, 2), (1, 6, 1, 10), (2, 30)]
    expected = {f"tl.reshape(x, {shape})": x.reshape(shape) for shape in shapes} | {
        "tl.trans(x)": x.T,
        "tl.reshape(tl.trans(x), (4, 15))": x.T.reshape(4, 15),
        "tl.cat(v, v * 2, can_reorder=True)": torch.cat((v, v * 2)),
        "tl.interleave(v, v * 2)": torch.stack((v, v * 2), 1).flatten(),
        "left - right": pairs[:, 0] - pairs[:, 1],
        "tl.gather(x, index, 1)": x.gather(1, index.long()),
        "tl.histogram(tl.ravel(index), 10)": index.flatten().bincount(minlength=10).int(),
    }
    expect(expected, statements=["left, right = tl.split(pairs)"], x=x, v=v, pairs=pairs, index=index)


def test_atomics_touch_only_real_elements(engine, load):
    module = load("""
        @triton.jit
        def kernel(total, flags, olds):
            at = tl.arange(0, 5)
            tl.atomic_add(total + at % 2, 1.0)
            tl.store(olds + at, tl.atomic_cas(flags + at, tl.zeros((5,), tl.int32), at + 1))
        """)
    total, flags, olds = torch.zeros(2), torch.tensor([0, 9, 0, 0, 0]).int(), torch.ones(5).int()
    module.kernel[(1,)](total, flags, olds)
    assert (total.tolist(), flags.tolist(), olds.tolist()) == ([3, 2], [1, 9, 3, 4, 5], [0, 9, 0, 0, 0])


COPY = """
    @triton.jit
    def kernel(x, out, STEP: tl.constexpr):
        at = tl.program_id(0) * STEP + tl.arange(0, 48)
        tl.device_assert(tl.arange(0, 48) < 48, "padding")
        tl.store(out + at, tl.load(x + tl.program_id(0) * 48 + tl.arange(0, 48)) * 0.1)
    """


def test_neighbouring_blocks_neither_race_nor_stray(engine, load):
    x, out = torch.randn(144), torch.zeros(144)
    load(COPY).kernel[(3,)](x, out, 48)
    assert torch.equal(out, x * 0.1)
    assert (engine.undefined_loads, engine.block_sizes) == (set(), {48})


@pytest.mark.parametrize(
    ("size", "step", "kind", "words"),
    [(143, 48, "out-of-bounds", "element 143 of out, which has 143 .* has no mask"), (144, 47, "race", "element 47")],
)
def test_one_element_too_many_is_a_fault(engine, load, size, step, kind, words):
    with pytest.raises(KernelError, match=words) as caught:
        load(COPY).kernel[(3,)](torch.randn(144), torch.zeros(size), step)
    assert caught.value.finding.kind == kind


def test_wide_sees_the_constant_that_was_written(load):
    with kassay.emulate(arithmetic="wide"):
        x, out = torch.randn(48), torch.zeros(48)
        load(COPY).kernel[(1,)](x, out, 48)
        assert ((out - x * 0.1) * 1e20).abs().max().item() == 0


def test_a_print_shows_the_real_elements(engine, load, capsys):
    load("""
        @triton.jit
        def kernel():
            tl.device_print("n", tl.arange(0, 2)[:, None] * 10 + tl.arange(0, 3)[None, :])
        """).kernel[(1,)]()
    assert [line.split()[-1] for line in capsys.readouterr().out.splitlines()] == ["0", "1", "2", "10", "11", "12"]


def test_block_pointers_take_any_size(engine, load):
    module = load("""
        @triton.jit
        def kernel(x, out, rows, width):
            source = tl.make_block_ptr(x, (rows, width), (width, 1), (0, 0), (3, 12), (1, 0))
            total = tl.zeros((3, 12), tl.float32)
            for _ in range(tl.cdiv(rows, 3)):
                total += tl.load(source, boundary_check=(0, 1))
                source = tl.advance(source, (3, 0))
            tl.store(out + tl.arange(0, 9), tl.sum(tl.extract_slice(total, (0, 1), (3, 9), (1, 1)), 0))
        """)
    x, out = torch.randn(7, 10), torch.zeros(9)
    module.kernel[(1,)](x, out, 7, 10)
    torch.testing.assert_close(out, x.sum(0)[1:])
