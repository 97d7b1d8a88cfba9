"""The engine against what the installed Triton's FpSan emits, on random bits."""

import copy

import numpy as np
import pytest

from kassay.numerics.fpsan.releases import Rules

WIDTHS = {"fp64": 8, "fp32": 4, "fp16": 2, "bf16": 2, "fp8e4nv": 1, "fp8e5": 1, "u8": 1}
ONES = {"fp64": 0x3FF << 52, "fp32": 0x3F800000, "fp16": 0x3C00, "bf16": 0x3F80, "fp8e4nv": 0x38, "fp8e5": 0x3C}
FORMATS = ["tl.float64", "tl.float32", "tl.float16", "tl.bfloat16", "tl.float8e4nv", "tl.float8e5"]
PROGRAMS = 256

RING = ["a + b", "a - b", "a * b", "-a", "tl.fma(a, b, c)", "a / b", "tl.maximum(a, b)", "tl.abs(a)", "a * 2 + 0.3"]
FUNCTIONS = [
    *(
        f"tl.{name}(a)"
        for name in ("exp", "exp2", "sin", "cos", "log", "log2", "sqrt", "rsqrt", "erf", "floor", "ceil")
    ),
    "(a + 2) % b",  # The emitted code traps on -0.0 % -1.0.
    "tl.minimum(a, b, tl.PropagateNan.ALL)",
    "tl.sigmoid(a) * b",
    "libdevice.tanh(a)",
    "libdevice.pow(a, b)",
    "libdevice.fma(a, b, c)",
    "libdevice.ldexp(a, -3)",
    *(f"libdevice.{name}(a)" for name in ("exp", "exp2", "log", "log2", "sin", "cos", "sqrt", "rsqrt", "erf", "floor")),
    "tl.where(a > b, a, c)",
    "a + tl.program_id(0)",
    "a + float('-inf') + float('nan') * b",
    "tl.expect_zero(tl.exp(a), b < 0)",
]
SINGLE = [
    "tl.sqrt_rn(a)",
    "tl.div_rn(a, b)",
    "libdevice.fast_expf(a)",
    "libdevice.div_rn(a, b)",
    "libdevice.sqrt_rn(a)",
    "(a.to(tl.int32, bitcast=True) + 1).to(tl.float32, bitcast=True)",
]
FOLDED_FIRST = [
    "a * (tl.full((), 2.0, tl.float32) + 3.0)",
    "a / tl.sqrt(96.0)",
    "a * tl.exp(0.5) * tl.sqrt_rn(3.0)",
    "-a / -b",
    "tl.maximum(a, float('-inf'), tl.PropagateNan.ALL)",
    "a.to(tl.float64).to(tl.float16)",
    "a * tl.full((), 0.5, tl.float16) * tl.full((), 0.1, tl.float32).to(tl.float16)",
]
SINCE_3_9 = [
    "tl.clamp(a, b, c)",
    "tl.inline_asm_elementwise('ex2.approx.f32 $0, $1;', '=f,f', [a], tl.float32, True, 1)",
    "tl.inline_asm_elementwise('x', '=f,=h,f,b', [a, b > 0], (tl.float32, tl.float16), True, 1)[1]",
]


def patterns(type, *shape):
    """Random bits, with a few zeros and ones of both signs."""
    generator, bits = np.random.default_rng(shape), 8 * WIDTHS[type]
    array = generator.integers(0, 2**bits, shape, f"u{WIDTHS[type]}")
    special = np.array([0, ONES.get(type, 255)], array.dtype)
    special = generator.choice([*special, *special | 1 << bits - 1], shape)
    return np.where(generator.random(shape) < 0.1, special, array)


@pytest.fixture
def compare_scalars(load_source, on_engine, as_machine_code):
    def compare(expressions, source, target, rules):
        stores = [f"tl.store(out + {n * PROGRAMS} + i, {text})" for n, text in enumerate(expressions)]
        loads = [f"{name} = tl.load(x + 3 * i + {n})" for n, name in enumerate("abc")]
        head = "from triton.language.extra import libdevice\n@triton.jit\ndef kernel(x, out):"
        kernel = load_source("\n    ".join([head, "i = tl.program_id(0)", *loads, *stores]) + "\n").kernel
        x, ours = patterns(source, PROGRAMS, 3), np.zeros((len(expressions), PROGRAMS), f"u{WIDTHS[target]}")
        theirs = ours.copy()
        as_machine_code(kernel, rules, PROGRAMS, x=(source, x), out=(target, theirs))
        on_engine(kernel, rules, PROGRAMS, x=(source, x), out=(target, ours))
        assert [text for text, a, b in zip(expressions, ours, theirs, strict=True) if (a != b).any()] == []
        assert theirs.any(axis=1).all()

    return compare


@pytest.mark.parametrize(
    ("type", "expressions"),
    [("fp32", RING + FUNCTIONS + SINGLE + FOLDED_FIRST), ("fp64", RING + FUNCTIONS), ("fp16", RING), ("bf16", RING)],
)
def test_elementwise_ops(compare_scalars, type, expressions):
    rules = Rules()
    newer = SINCE_3_9 if type == "fp32" and rules.release.tags_assembly else []
    compare_scalars(expressions + newer, type, type, rules)


@pytest.mark.parametrize("homomorphic", [False, True])
def test_casts_between_all_formats(compare_scalars, homomorphic):
    # The products keep Triton from merging the casts.
    wide = [f"(a.to({source}) * b.to({source}))" for source in FORMATS[:4]]
    narrow = [f"a.to(tl.float32).to({source})" for source in FORMATS[4:]]
    casts = [f"{value}.to({target})" for value in wide[1:] for target in FORMATS]
    casts += [f"{value}.to({target})" for value in narrow for target in FORMATS[1:4]]
    casts += [f"{wide[0]}.to({target})" for target in FORMATS]
    compare_scalars([f"{text}.to(tl.float32)" for text in casts], "fp64", "fp64", Rules(homomorphic_casts=homomorphic))


@pytest.fixture
def compare_tiles(load_source, on_engine, as_tile_ir):
    def compare(expression, rules, **arguments):
        def offsets(name):
            rows, columns = arguments[name][1].shape
            return f"{name}_in + tl.arange(0, {rows})[:, None] * {columns} + tl.arange(0, {columns})[None, :]"

        head = f"@triton.jit\ndef kernel({', '.join(f'{name}_in' for name in arguments)}):"
        loads = [f"{name} = tl.load({offsets(name)})" for name in arguments]
        kernel = load_source("\n    ".join([head, *loads, f"tl.store({offsets('c')}, {expression})"]) + "\n").kernel
        ours, theirs = (copy.deepcopy({f"{name}_in": given for name, given in arguments.items()}) for _ in range(2))
        as_tile_ir(kernel, rules, **theirs)
        on_engine(kernel, rules, **ours)
        np.testing.assert_array_equal(ours["c_in"][1], theirs["c_in"][1])
        assert (ours["c_in"][1] != arguments["c"][1]).mean() > 0.9

    return compare


@pytest.mark.parametrize(
    ("operands", "total", "options"),
    [
        ("fp32", "fp32", ""),
        ("fp32", "fp32", "input_precision='tf32x3'"),
        ("fp16", "fp32", ""),
        ("fp16", "fp16", "out_dtype=tl.float16"),
        ("fp8e4nv", "fp32", ""),
        ("fp64", "fp64", "out_dtype=tl.float64"),
    ],
)
def test_dot(compare_tiles, operands, total, options):
    if "tf32x3" in options and not Rules().release.tags_assembly:
        pytest.skip("It holds assembly that this FpSan leaves to the GPU")
    a, b, c = (operands, patterns(operands, 16, 32)), (operands, patterns(operands, 32, 16)), patterns(total, 16, 16)
    compare_tiles(f"tl.dot(a, b, c, {options})", Rules(), a=a, b=b, c=(total, c))


@pytest.mark.parametrize(
    ("left", "right", "homomorphic"),
    [("e2m1", "e4m3", False), ("e5m2", "e2m1", False), ("e4m3", "fp16", False), ("e2m1", "fp16", True)],
)
def test_dot_scaled(compare_tiles, left, right, homomorphic):
    types = {"e2m1": "u8", "e4m3": "fp8e4nv", "e5m2": "fp8e5", "fp16": "fp16"}
    a, b = patterns(types[left], 16, 64 >> (left == "e2m1")), patterns(types[right], 64 >> (right == "e2m1"), 8)
    # For this target 3.8.0 expands the op before its pass, and so makes NaN of a scale of 255.
    largest = 254 if Rules().release.version == "3.8.0" else 255
    compare_tiles(
        f"tl.dot_scaled(a, s, {left!r}, b, {'None' if right == 'fp16' else 't'}, {right!r}, c)",
        Rules(homomorphic_casts=homomorphic),
        a=(types[left], a),
        b=(types[right], b),
        s=("u8", patterns("u8", 16, 2).clip(0, largest)),
        t=("u8", patterns("u8", 8, 2).clip(0, largest)),
        c=("fp32", patterns("fp32", 16, 8)),
    )
