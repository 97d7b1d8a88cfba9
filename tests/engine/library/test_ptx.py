import ml_dtypes
import numpy as np
import pytest

from kassay.engine.codegen.library.ptx import find_assembly

RANDOM = np.random.default_rng(0)
X, Y = (RANDOM.normal(size=(2, 256)) * 4).astype(np.float32)


@pytest.fixture
def run(apply):
    def run(text, constraints, *arrays):
        assembly = find_assembly(text, constraints)
        return apply(lambda *inputs: assembly(list(inputs))[0], *(array.view(f"i{array.itemsize}") for array in arrays))

    return run


@pytest.mark.parametrize(
    ("text", "inputs", "expected"),
    [
        ("mad.lo.u32 $0, $1, 2, 0x10;", [5], 26),
        ("mul.hi.s32 $0, $1, $2;", [-2, 3], -1),
        ("{ .reg .b64 w; mad.wide.u32 w, $1, $1, 0x100000000; mov.b64 {_, $0}, w; }", [2**17], 5),
        ("div.s32 $0, $1, $2;", [-(2**31), -1], -(2**31)),
        ("rem.s32 $0, $1, $2;", [-7, 3], -1),
        ("min.u32 $0, $1, 3;", [-1], 3),
        ("add.sat.s32 $0, $1, 5;", [2**31 - 2], 2**31 - 1),
        ("shl.b32 $0, $1, $2;", [1, 32], 0),
        ("shr.s32 $0, $1, $2;", [-8, 99], -1),
        ("shf.l.wrap.b32 $0, $1, $2, $3;", [0x7000_0000, 1, 36], 0x17),
        ("lop3.b32 $0, $1, $2, $3, 0x6a;", [0xF0, 0xCC, 0xAA], 0x6A),
        ("prmt.b32 $0, $1, $2, 0x4083;", [0x1122_3380, 0x55], 0x5580_FF11),
        ("bfe.s32 $0, $1, 4, 4;", [0xE0], -2),
        ("bfe.u32 $0, $1, 28, 8;", [-1], 15),
        ("bfi.b32 $0, $1, $2, 8, 4;", [0xFA, 0x1111], 0x1A11),
        ("dp4a.s32.u32 $0, $1, $2, 1;", [0x02FF, 0x03FF], -248),
        ("cvt.sat.s8.s32 $0, $1;", [-300], -128),
        ("cvt.rmi.s32.f32 $0, 0fBFC00000; // -1.5", [0], -2),
        ("{ .reg .pred p, q; setp.lo.u32 p|q, $1, 3; selp.b32 $0, 1, 2, q; }", [-1], 1),
        ("{.reg .b32 t; mov.b32 t, 1; {.reg .b32 t; mov.b32 t, 2;} add.s32 ${0}, t, ${1};}", [10], 11),
        ("griddepcontrol.wait; // dummy $0", [0], 0),
    ],
)
def test_integer_instruction(run, text, inputs, expected):
    assert run(text, "=r" + ",r" * len(inputs), *(np.int32([number]) for number in inputs)).tolist() == [expected]


def test_an_input_can_share_an_output_register(run):
    assert run("add.s32 $0, $0, $1;", "=r,r,0", np.int32([2]), np.int32([5])).tolist() == [7]


def test_predicated_softplus(run):
    text = """{ .reg .pred p; setp.gt.f32 p, $1, 6.;
        @p mov.f32 $0, $1; @!p ex2.approx.ftz.f32 $0, $1; @!p add.f32 $0, $0, 1.0; @!p lg2.approx.ftz.f32 $0, $0; }"""
    np.testing.assert_allclose(run(text, "=r,r", X).view(np.float32), np.where(X > 6, X, np.log2(1 + 2**X)), atol=1e-6)


@pytest.mark.parametrize(("name", "dtype"), [("f16x2", np.float16), ("bf16x2", ml_dtypes.bfloat16)])
def test_arithmetic_on_pairs(run, name, dtype):
    x, y = X.astype(dtype), Y.astype(dtype)
    got = run(f"fma.rn.relu.{name} $0, $1, $2, $1;", "=r,r,r", x.view(np.int32), y.view(np.int32)).view(dtype)
    exact = x.astype(np.float64) * y.astype(np.float64) + x.astype(np.float64)
    np.testing.assert_array_equal(got.astype(float), np.maximum(exact, 0).astype(dtype).astype(float))


def test_minimum_ignores_nan_unless_asked(run):
    x, y = np.float32([np.nan, 1]), np.float32([2, 3])
    np.testing.assert_array_equal(run("min.f32 $0, $1, $2;", "=f,f,f", x, y).view(np.float32), [2, 1])
    np.testing.assert_array_equal(run("min.NaN.f32 $0, $1, $2;", "=f,f,f", x, y).view(np.float32), [np.nan, 1])


@pytest.mark.parametrize(
    ("name", "register", "dtype"),
    [
        ("f16x2", "r", np.float16),
        ("bf16x2", "r", ml_dtypes.bfloat16),
        ("e4m3x2", "h", ml_dtypes.float8_e4m3fn),
        ("e5m2x2", "h", ml_dtypes.float8_e5m2),
    ],
)
def test_conversion_puts_its_first_source_in_the_upper_half(run, name, register, dtype):
    got = run(f"cvt.rn.satfinite.{name}.f32 $0, $1, $2;", f"={register},r,r", X, Y)
    assert got.tobytes() == np.stack([Y, X], axis=1).astype(dtype).tobytes()


def test_four_bit_floats_there_and_back(run):
    x = np.arange(-32, 32, dtype=np.float32) / 4
    text = "{ .reg .b8 t; cvt.rn.satfinite.e2m1x2.f32 t, $1, $2; cvt.rn.f16x2.e2m1x2 $0, t; }"
    expected = np.stack([-x, x], axis=1).clip(-6, 6).astype(ml_dtypes.float4_e2m1fn).astype(np.float16)
    assert run(text, "=r,r,r", x, -x).tobytes() == expected.tobytes()


def test_directed_conversions(run):
    scales = run("cvt.rp.satfinite.ue8m0x2.f32 $0, 0.0, $1;", "=h,r", abs(X))
    np.testing.assert_array_equal(scales, np.ceil(np.log2(abs(X))) + 127)
    nearest = X.astype(np.float16)
    below = np.where(nearest > X, np.nextafter(nearest, np.float16(-np.inf)), nearest)
    np.testing.assert_array_equal(run("cvt.rm.f16.f32 $0, $1;", "=h,r", X).view(np.float16), below)
    assert run("cvt.rna.tf32.f32 $0, $1;", "=r,r", np.float32([1 + 2**-11])).view(np.float32) == 1 + 2**-10


@pytest.mark.parametrize(
    "text",
    [
        "shfl.sync.bfly.b32 $0, $1, 1, 31, -1;",
        "mov.u32 $0, %tid.x;",
        "ld.global.u32 $0, [$1];",
        "add.cc.u32 $0, $1, 1;",
        "prmt.b32.f4e $0, $1, $1, 1;",
        "add.u32 $0, $1;",
        "mov.b32 undeclared, $1;",
        "again: bra again;",
    ],
)
def test_unknown_assembly_is_refused(text):
    assert find_assembly(text, "=r,r") is None
