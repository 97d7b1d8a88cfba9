"""FpSan's mathematics on arrays: Triton's own answers, and the identities that its manual promises."""

import json
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

from kassay.numerics import formats
from kassay.numerics.fpsan.algebra import TAGS, Layout
from kassay.numerics.fpsan.arrays import ArrayAlgebra
from kassay.numerics.fpsan.releases import RELEASES, Rules

VECTORS = json.loads((Path(__file__).parents[1] / "cases/fpsan-vectors.json").read_text())["vectors"]
FORMATS = {
    "f64": formats.FLOAT64,
    "f32": formats.FLOAT32,
    "f16": formats.FLOAT16,
    "bf16": formats.BFLOAT16,
    "e4m3": formats.FLOAT8_E4M3,
    "e5m2": formats.FLOAT8_E5M2,
}
NEWEST = RELEASES["3.9.0"]


def words(bits, *numbers):
    return np.array([number % 2**bits for number in numbers], f"u{bits // 8}")


def random_words(bits, count):
    return np.random.default_rng(bits).integers(0, 2**bits, (count, 4096), f"u{bits // 8}")


def result_of(vector):
    algebra = ArrayAlgebra(Rules(NEWEST, homomorphic_casts=vector.get("cast_mode") == "truncate"))
    source, target = (Layout.of(FORMATS[vector[key]]) for key in ("dtype", "out_dtype"))
    operands = [algebra.embed(words(source.bits, int(text, 16)), source) for text in vector["inputs"]]
    name, _, text = vector["op"].partition(":")
    if text:
        payload = algebra.opaque(text, operands, target.bits)
    elif name == "div_via_f32":
        payload = algebra.ops["div"](*(algebra.cast(operand, 32) for operand in operands))
    else:
        payload = operands[0] if name == "cast" else algebra.ops[name](*operands)
    return int(algebra.unembed(algebra.cast(payload, target.bits), target)[0])


def test_all_of_tritons_vectors():
    assert len(VECTORS) == 344
    assert [vector for vector in VECTORS if result_of(vector) != int(vector["expected"], 16)] == []


@pytest.mark.parametrize("release", RELEASES.values())
@pytest.mark.parametrize("layout", [*map(Layout.of, FORMATS.values()), Layout(8, 0x40)])
def test_the_embedding_is_a_bijection_that_keeps_zero_one_and_sign(release, layout):
    algebra, bits, sign = ArrayAlgebra(Rules(release)), layout.bits, 2 ** (layout.bits - 1)
    patterns = words(bits, *range(2**bits)) if bits <= 16 else random_words(bits, 1)[0]
    assert (algebra.unembed(algebra.embed(patterns, layout), layout) == patterns).all()
    special = words(bits, 0, layout.one, layout.one | sign, sign)
    assert (algebra.embed(special, layout) == words(bits, 0, 1, -1, sign)).all()
    nonzero = patterns[patterns % sign != 0]
    assert (algebra.embed(nonzero ^ sign, layout) == -algebra.embed(nonzero, layout)).all()


@pytest.mark.parametrize("release", RELEASES.values())
def test_exp_is_exp2_after_a_product_with_log2e(release):
    algebra, (x,) = ArrayAlgebra(Rules(release)), random_words(32, 1)
    log2e = algebra.embed(np.float32([1.44269504]).view("u4"), Layout.of(formats.FLOAT32))
    assert (algebra.ops["exp"](x) == algebra.ops["exp2"](x * log2e)).all()


@pytest.mark.parametrize("bits", [8, 16, 32, 64])
def test_the_identities_that_fpsan_keeps(bits):
    ops, (x, y, z) = ArrayAlgebra(Rules(NEWEST)).ops, random_words(bits, 3)
    add, sub, mul, neg, fma, div = (ops[name] for name in ("add", "sub", "mul", "neg", "fma", "div"))
    exp, exp2, sin, cos = (ops[name] for name in ("exp", "exp2", "sin", "cos"))
    zero, one = words(bits, 0), words(bits, 1)
    identities = {
        "x + 0": (add(x, zero), x),
        "x * 1": (mul(x, one), x),
        "x - x": (sub(x, x), zero),
        "--x": (neg(neg(x)), x),
        "sums regroup": (add(add(x, y), z), add(add(z, y), x)),
        "products regroup": (mul(mul(x, y), z), mul(mul(z, y), x)),
        "products distribute": (mul(x, add(y, z)), fma(x, y, mul(x, z))),
        "x / 1": (div(x, one), x),
        "1 / (1 / x)": (div(one, div(one, x)), x),
        "an odd x / x": (div(x | 1, x | 1), one),
        "exp2(0)": (exp2(zero), one),
        "exp2(x + y)": (exp2(add(x, y)), mul(exp2(x), exp2(y))),
        "exp(x - y)": (exp(sub(x, y)), div(exp(x), exp(y))),
        "sin(x + y)": (sin(add(x, y)), fma(sin(x), cos(y), mul(cos(x), sin(y)))),
        "cos(x - y)": (cos(sub(x, y)), fma(cos(x), cos(y), mul(sin(x), sin(y)))),
        "cos² + sin²": (fma(cos(x), cos(x), mul(sin(x), sin(x))), one),
        "max + min": (add(ops["max"](x, y), ops["min"](x, y)), add(x, y)),
    }
    assert [name for name, (left, right) in identities.items() if (left != right).any()] == []


@pytest.mark.parametrize("bits", [8, 16, 32, 64])
def test_powers_are_those_of_pythons_integers(bits):
    algebra, modulus, (x,) = ArrayAlgebra(Rules(NEWEST)), 2**bits, random_words(bits, 1)
    assert algebra.exp2(x).tolist() == [pow(1 + 2 ** (bits // 4), a, modulus) for a in x.tolist()]
    assert algebra.inverse(x).tolist() == [pow(b | 1, -1, modulus) - 1 + b % 2 for b in x.tolist()]
    assert [(5 * part[0:1]).item() for part in algebra.rotation(words(bits, 1))] == [modulus - 3, 4]


def test_tags_are_one_to_one_and_tell_functions_apart():
    ops, every = ArrayAlgebra(Rules(NEWEST)).ops, words(16, *range(2**16))
    tagged = np.stack([ops[name](every) for name in TAGS])
    assert (np.sort(tagged) == every).all()
    assert np.diff(np.sort(tagged, 0), axis=0).all()
    assert (ops["sqrt"](every) * ops["sqrt"](every) == every).mean() < 0.001


@pytest.mark.parametrize(("narrow", "wide"), [(8, 16), (8, 32), (16, 32), (16, 64), (32, 64)])
def test_casts_keep_narrow_payloads_and_only_homomorphic_ones_keep_sums(narrow, wide):
    folding, truncating = (ArrayAlgebra(Rules(NEWEST, homomorphic)) for homomorphic in (False, True))
    (small,), (x, y) = random_words(narrow, 1), random_words(wide, 2)
    for algebra in (folding, truncating):
        assert (algebra.cast(algebra.cast(small, wide), narrow) == small).all()
        keeps_sums = (algebra.cast(x + y, narrow) == algebra.cast(x, narrow) + algebra.cast(y, narrow)).all()
        assert keeps_sums == (algebra is truncating)


def test_the_remainder_that_would_overflow_is_zero():
    assert ArrayAlgebra(Rules(NEWEST)).ops["rem"](words(32, 2**31), words(32, -1)) == 0


@pytest.mark.parametrize("name", ["f16", "bf16", "e4m3", "e5m2"])
def test_a_format_gives_the_pattern_of_each_of_its_numbers(name):
    format = FORMATS[name]
    dtype, patterns = getattr(ml_dtypes, format.name, np.float16), words(format.bits, *range(2**format.bits))
    with np.errstate(invalid="ignore"):
        numbers = patterns.view(dtype).astype(float)
    expected = np.where(np.isnan(numbers), np.copysign(np.nan, numbers).astype(dtype).view(patterns.dtype), patterns)
    assert [format.pattern(number) for number in numbers.tolist()] == expected.tolist()
