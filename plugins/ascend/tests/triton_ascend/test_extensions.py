"""What triton-ascend adds to the language, against torch."""

import pytest
import torch

import kassay
from kassay.errors import KernelError
from kassay.results import Verdict


def _with(tile, place, part):
    tile = tile.clone()
    tile[place] = part
    return tile


@pytest.mark.parametrize("shape", [(8, 16), (7, 13)])
def test_slices_are_those_of_torch(expect, shape):
    x, part, at = torch.randn(shape), torch.randn(2, 3), torch.tensor(3)
    row = f"al.extract_slice(x, (1, 0), (1, {shape[1]}), (1, 1))"
    expected = {
        "tl.extract_slice(x, (0, 4), (4, 8), (1, 1))": x[:4, 4:12],
        "al.extract_slice(x, offsets=(at, 1), sizes=(2, 4), strides=(3, 3))": x[3:7:3, 1:11:3],
        "tl.insert_slice(x, part, (at, at + 1), (2, 3), (1, 1))": _with(x, (slice(3, 5), slice(4, 7)), part),
        "al.insert_slice(x, part, (1, at), (2, 3), (4, 2))": _with(x, (slice(1, 6, 4), slice(3, 8, 2)), part),
        f"tl.insert_slice(x, {row}, (at, 0), (1, {shape[1]}), (1, 1))": _with(x, 3, x[1]),
        "tl.get_element(x, (at, 12))": x[3, 12],
        "tl.extract_slice(x > 0, (2, 2), (3, 3), (1, 1))": x[2:5, 2:5] > 0,
        "tl.load(tl.extract_slice(x_in + tl.arange(0, 9), (at,), (5,), (1,)))": x[0, 3:8],
    }
    expect(expected, x=x, part=part, at=at)


@pytest.mark.parametrize(
    "expression",
    [
        "tl.sum(tl.extract_slice(x, (at,), (3,), (1,)))",
        "tl.sum(tl.insert_slice(x, tl.zeros((3,), tl.float32), (at,), (3,), (1,)))",
        "tl.get_element(x, (at + 2,))",
    ],
)
def test_a_slice_past_the_end_is_unsafe(engine, load, expression):
    module = load(f"""
        @triton.jit
        def kernel(x_ptr, at):
            x = tl.load(x_ptr + tl.arange(0, 6))
            tl.store(x_ptr, {expression})
        """)
    module.kernel[(1,)](torch.ones(6), 3)
    for at in (4, -3, 2**32 + 3):
        with pytest.raises(KernelError, match=r"\(6,\) tile") as caught:
            module.kernel[(1,)](torch.ones(6), at)
        assert (caught.value.finding.verdict, caught.value.finding.suspects[0].line) == (Verdict.UNSAFE, 9)


def test_hints_change_nothing_but_saturation(expect):
    x, n = torch.randn(12) * 300, torch.randint(-400, 400, (12,), dtype=torch.int32)
    statements = [
        "tl.compile_hint(x, 'dot_pad_only_k')",
        "al.multibuffer(x, 2)",
        "tl.sync_block_set('cube', 'vector', 1)",
        "al.sync_block_wait('cube', 'vector', 1, al.PIPE.PIPE_FIX, al.PIPE.PIPE_V)",
        "y = x",
        "for _ in al.parallel(0, al.sub_vec_num(), bind_sub_block=True): y += x",
    ]
    expected = {
        "y": x * 3,
        "tl.cast(n, tl.int8)": n.to(torch.int8),
        "tl.cast(n, tl.int8, overflow_mode='saturate')": n.clamp(-128, 127).to(torch.int8),
        "al.cast(n, tl.uint8, overflow_mode='saturate')": n.clamp(0, 255).to(torch.uint8),
        "tl.cast(x, tl.int8, overflow_mode='saturate')": x.clamp(-128, 127).to(torch.int8),
    }
    expect(expected, statements=statements, x=x, n=n)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
def test_the_library_is_that_of_torch(expect, dtype):
    x, y = torch.randn(11).to(dtype), (torch.rand(11) + 0.5).to(dtype)
    odd = torch.tensor([torch.nan, torch.inf, -1.0], dtype=dtype)
    expected = {
        f"libdevice.{name}(x)": getattr(torch, name)(x) for name in ("reciprocal", "relu", "tan", "atan", "tanh")
    }
    expected |= {
        "tl.tanh(x)": x.tanh(),
        "tl.extra.cann.libdevice.log1p(y)": y.log1p(),
        "libdevice.pow(y, x)": y**x,
        "libdevice.ldexp(x, tl.floor(y))": x * 2 ** y.floor(),
        "libdevice.ilogb(x)": x.float().abs().log2().floor().to(dtype),
        "libdevice.isnan(odd)": odd.isnan(),
        "libdevice.isinf(odd)": odd.isinf(),
        "x % y": x % y,
        "x % -y": x % -y,
    }
    expect(expected, x=x, y=y, odd=odd)


@pytest.mark.parametrize("width", [1, 8, 21])
def test_sort_and_flip(expect, width):
    x, n = torch.randn(3, width), torch.randint(-5, 5, (width,), dtype=torch.int32)
    x[1, 0] = torch.nan
    expected = {"tl.sort(x)": x.sort().values, "tl.sort(n, descending=True)": n.sort(descending=True).values}
    expect(expected | {"tl.flip(x, 0)": x.flip(0), "tl.flip(x, 1)": x.flip(1)}, x=x, n=n)


def test_atomic_extremes_of_floats(engine, load):
    module = load("""
        @triton.jit
        def kernel(x, high, low):
            at = tl.arange(0, 20)
            tl.atomic_max(high + at, tl.load(x + tl.program_id(0) * 20 + at))
            tl.atomic_min(low + at, tl.load(x + tl.program_id(0) * 20 + at))
        """)
    x = torch.randn(3, 20) + torch.linspace(-3, 3, 20)
    high, low = torch.full((20,), -torch.inf), torch.full((20,), torch.inf)
    module.kernel[(3,)](x, high, low)
    assert torch.equal(high, x.amax(0))
    assert torch.equal(low, x.amin(0))


def test_descriptors_stop_at_the_edges(engine, load):
    module = load("""
        @triton.jit
        def kernel(x, out, rows):
            source = tl.make_tensor_descriptor(x, [rows, 10], [10, 1], [3, 12])
            target = tl.make_tensor_descriptor(out, [rows, 10], [10, 1], [3, 12])
            for row in range(0, rows, 3):
                target.store([row, 0], source.load([row - 1, 0]))
        """)
    x, out = torch.randn(7, 10), torch.ones(7, 10)
    module.kernel[(1,)](x, out, 7)
    assert torch.equal(out, torch.cat((torch.zeros(1, 10), x[:-1])))


@pytest.mark.parametrize(("precision", "kept"), [("", True), ("input_precision='hf32'", False)])
def test_only_hf32_cuts_the_factors_of_a_dot(expect, engine, precision, kept):
    a, one = torch.full((3, 3), 1 + 2**-13), torch.eye(3)
    expect({f"tl.dot(a, one, {precision})": a if kept else a.floor()}, a=a, one=one)
    assert bool(engine.tf32_dots) is not kept


ROTATE = """
    @triton.jit
    def kernel(x, WAITS: tl.constexpr):
        me, count = tl.program_id(0), tl.num_programs(0)
        for _ in range(3):
            value = tl.load(x + (me + 1) % count * 3 + tl.arange(0, 3))
            if WAITS:
                tl.sync_block_all("all_vector", 0)
            tl.store(x + me * 3 + tl.arange(0, 3), value)
            tl.sync_block_all("all_vector", 1)
    """


def test_a_barrier_orders_all_programs(engine, load):
    x = torch.randn(48, 3)
    wanted = x.roll(-3, 0)
    load(ROTATE).kernel[(48,)](x, True)
    assert torch.equal(x, wanted)


@pytest.mark.parametrize(("programs", "waits", "kind"), [(8, False, "race"), (49, True, "deadlock")])
def test_a_barrier_too_few_or_a_program_too_many_is_a_fault(engine, load, programs, waits, kind):
    with pytest.raises(KernelError) as caught:
        load(ROTATE).kernel[(programs,)](torch.randn(programs, 3), waits)
    assert caught.value.finding.kind == kind


def test_what_the_engine_lacks_is_unchecked(engine, load):
    module = load("""
        @triton.jit
        def kernel(x):
            if al.sub_vec_id() == 0:
                tl.store(x, 1.0)
        """)
    with pytest.raises(KernelError, match="sub_vec_id") as caught:
        module.kernel[(1,)](torch.zeros(1))
    assert caught.value.finding.verdict is Verdict.UNCHECKED


@pytest.mark.parametrize(("target", "cubes"), [("Ascend910B2", 24), ("Ascend910B4", 20)])
def test_core_counts_follow_the_target(target, cubes):
    with kassay.emulate(target=target):
        from triton.backends.ascend.driver import NPUUtils
        from triton.runtime import driver

        properties = driver.active.utils.get_device_properties(torch.npu.current_device())
        assert (properties["num_aicore"], properties["num_vectorcore"]) == (cubes, 2 * cubes)
        assert (NPUUtils().get_aivector_core_num(), driver.active.get_current_target().arch) == (2 * cubes, target)


FILL = """
    @triton.jit
    def kernel(out, unused, step, n, BLOCK: tl.constexpr):
        at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
        tl.atomic_add(out + at * step, 1.0, mask=at < n)
    """


def test_launch_options_and_limits_are_triton_ascends(engine, load):
    kernel, out = load(FILL).kernel, torch.zeros(20)
    compiled = kernel[(2,)](out, None, 1, 20, 12, multibuffer=True, unit_flag=True, compile_mode="simd", num_warps=8)
    compiled[(2, 1, 1)](out, None, 1, 20)
    assert out.tolist() == [2] * 20
    with pytest.raises(KeyError):
        kernel[(2,)](out, None, 1, 20, 12, no_such_option=True)
    with pytest.raises(RuntimeError, match="65536"):
        kernel[(65536,)](out, None, 1, 20, 12)


@pytest.mark.parametrize(
    "configs",
    [
        "[triton.Config({'BLOCK': n}, multibuffer=n > 8) for n in (6, 12)]",
        "[], hints={'enable_ascend_autotune': True}",
    ],
)
def test_tuning_leaves_the_result_of_one_launch(engine, load, configs):
    tuner = f"\n    @triton.autotune(key=['n'], reset_to_zero=['out'], configs={configs})"
    out = torch.zeros(100)
    load(tuner + FILL).kernel[lambda meta: (-(-100 // meta["BLOCK"]),)](out, None, 1, 100)
    assert out.tolist() == [1] * 100
    assert engine.tuned
