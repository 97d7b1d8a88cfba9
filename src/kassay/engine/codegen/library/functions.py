"""Elementary functions of reals: inline polynomials for those that kernels spend time in, libm for the rest.

Coefficients are near-minimax fits over the range that each comment names, lowest power first.
"""

import math
from collections.abc import Callable, Sequence

from kassay.engine.codegen.emit import F32, F64, I32, I64, INTEGERS, Vec, aligned

Function = Callable[..., Vec]

_FRACTION_BITS = {F32: 23, F64: 52}
_BIAS = {F32: 127, F64: 1023}
_LOG2_E = 1 / math.log(2)
# The first part of each constant is short, so that its product with a whole number is exact even without an FMA.
_LN2 = {F32: (0.693359375, math.log(2) - 0.693359375), F64: (0.6931471803691238, 1.9082149292705877e-10)}
_PI = (3.1415926534682512, 1.2154201013012384e-10)
_LARGEST_ANGLE = 2.0**20

# fmt: off
# (2**x - 1) / x for |x| <= 1/2
_EXP2 = {
    F32: (0.6931472, 0.24022648, 0.055503596, 0.009618499, 0.001339097, 0.0001532931),
    F64: (0.6931471805599453, 0.24022650695910097, 0.0555041086648216, 0.009618129107606888, 0.0013333558146416936,
          0.0001540353044173605, 1.525273382983612e-05, 1.321544258792169e-06, 1.0178062445845774e-07,
          7.072585949269223e-09, 4.4549605981865186e-10),
}
# (exp(x) - 1) / x for |x| <= log(2) / 2
_EXP = {
    F32: (1.0, 0.49999994, 0.16666521, 0.041668277, 0.008368687, 0.0013819824),
    F64: (1.0, 0.5000000000000006, 0.1666666666666667, 0.04166666666657239, 0.008333333333326084, 0.0013888888932751,
          0.0001984126987500228, 2.4801504014426906e-05, 2.755725517000089e-06, 2.7626495546432196e-07,
          2.5105312729622103e-08),
}
# (2 atanh(s) / s - 2) / s**2 in s**2, for |s| <= 3 - sqrt(8)
_ATANH = {
    F32: (0.66666776, 0.39977577, 0.29871064),
    F64: (0.666666666666667, 0.3999999999989924, 0.2857142862609589, 0.2222221111514416, 0.18182890556695602,
          0.1533167403016786, 0.1461703754879165),
}
# fmt: on
# (tanh(x) / x - 1) / x**2 in x**2, for |x| <= 5/8
_TANH = (-0.33333284, 0.13331486, -0.053743172, 0.020649709, -0.005716203)
# erf(x) / x - 1 in x**2, for |x| <= 1
_ERF = (0.12837917, -0.3761263, 0.11283618, -0.026855126, 0.005190734, -0.00080307614, 7.920368e-05)
# log2(erfc(x)) in x - 1, for 1 <= x <= 4
_LOG2_ERFC = (-2.6684167, -3.8072214, -1.2164017, -0.059698768, 0.0139460135, -0.0023766863, 0.0001954663)
# (sin(x) / x - 1) / x**2 in x**2, for |x| <= pi/2
_SIN = (-0.1666666, 0.008333069, -0.00019809778, 2.6061032e-06)


def polynomial(x: Vec, coefficients: Sequence[float]) -> Vec:
    total = x.like(coefficients[-1])
    for coefficient in coefficients[-2::-1]:
        total = x.fma(total, coefficient)
    return total


def each_lane(function: Function, *operands: Vec) -> Vec:
    """Apply a function of single lanes in a loop. It returns the last operand's kind."""
    operands = tuple(aligned(*operands))
    code = operands[0].code
    results = code.variable(operands[-1])
    with code.loop(operands[0].lanes) as lane:
        result = function(*(operand.lane(lane) for operand in operands))
        results.set(results.get().with_lane(lane, result))
    return results.get()


def libm(name: str) -> Function:
    """The C function on doubles. Integer operands, which come first, are passed as they are."""

    def one_lane(*operands: Vec) -> Vec:
        doubles = [operand.to(F64) if operand.is_float else operand for operand in operands]
        return operands[0].code.call(name, F64, *doubles).to(operands[-1].kind)

    return lambda *operands: each_lane(one_lane, *operands)


def intrinsic(name: str) -> Function:
    return lambda first, *others: first.intrinsic(name, *others)


def _exponential(x: Vec, *, natural: bool) -> Vec:
    fraction_bits, bias = _FRACTION_BITS[x.kind], _BIAS[x.kind]
    doubling = math.log(2) if natural else 1.0
    # Masked scores are -inf or hugely negative, and an underflow costs a processor over a hundred cycles.
    vanishes = x < -(bias + fraction_bits + 0.01) * doubling
    x = vanishes.select(0.0, x.at_most((bias + 2) * doubling))
    # The sum rounds to a whole number, and its low bits hold that number plus twice the bias.
    offset = 1.5 * 2**fraction_bits + 2 * bias
    shifted = x.fma(_LOG2_E, offset) if natural else x + offset
    whole = shifted - offset
    rest = whole.fma(-_LN2[x.kind][1], whole.fma(-_LN2[x.kind][0], x)) if natural else x - whole
    power = polynomial(rest, (1.0, *(_EXP if natural else _EXP2)[x.kind]))
    # Two factors reach the subnormals and infinity, which one exponent field cannot.
    exponents = shifted.view(INTEGERS[x.bits])
    first = (exponents >> 1) << fraction_bits
    second = (exponents << fraction_bits) - first
    return vanishes.select(0.0, power * first.view(x.kind) * second.view(x.kind))


def exp(x: Vec) -> Vec:
    return _exponential(x, natural=True)


def exp2(x: Vec) -> Vec:
    return _exponential(x, natural=False)


def _logarithm(x: Vec, *, natural: bool) -> Vec:
    fraction_bits, integer = _FRACTION_BITS[x.kind], INTEGERS[x.bits]
    subnormal = x < 2.0 ** (1 - _BIAS[x.kind])
    bits = subnormal.select(x * 2.0**fraction_bits, x).view(integer)
    # x = 2**exponent * (1 + rest), with 1 + rest between sqrt(1/2) and sqrt(2).
    shift = (bits - x.like(math.sqrt(0.5)).view(integer)).binary("ashr", fraction_bits)
    rest = (bits - (shift << fraction_bits)).view(x.kind) - 1.0
    exponent = subnormal.select(shift - fraction_bits, shift).to(I32).to(x.kind)
    # log(1 + rest) = 2 atanh(ratio), and 2 ratio = rest - ratio * rest.
    ratio = rest / (rest + 2.0)
    square = ratio * ratio
    correction = ratio * square.fma(polynomial(square, _ATANH[x.kind]), -rest)
    if natural:
        result = exponent.fma(_LN2[x.kind][0], rest + exponent.fma(_LN2[x.kind][1], correction))
    else:
        result = exponent + rest.fma(_LOG2_E, correction * _LOG2_E)
    special = x.eq(0.0).select(-math.inf, (x < 0.0).select(math.nan, x))
    return ((x > 0.0) & (x < math.inf)).select(result, special)


def log(x: Vec) -> Vec:
    return _logarithm(x, natural=True)


def log2(x: Vec) -> Vec:
    return _logarithm(x, natural=False)


def tanh(x: Vec) -> Vec:
    if x.kind is F64:
        return libm("tanh")(x)
    size = abs(x).at_most(10.0)
    square = size * size
    small = (size * square).fma(polynomial(square, _TANH), size)
    large = 1.0 - 2.0 / (exp2(size * (2 * _LOG2_E)) + 1.0)
    return (size < 0.625).select(small, large).intrinsic("copysign", x)


def erf(x: Vec) -> Vec:
    if x.kind is F64:
        return libm("erf")(x)
    size = abs(x).at_most(4.0)
    small = size.fma(polynomial(size * size, _ERF), size)
    large = 1.0 - exp2(polynomial(size - 1.0, _LOG2_ERFC))
    return (size < 1.0).select(small, large).intrinsic("copysign", x)


def _sine(x: Vec, name: str, phase: float) -> Vec:
    """sin(x + phase * pi). Float64 has the digits to reduce any float32 angle that is not huge."""
    if x.kind is F64:
        return libm(name)(x)
    angle, offset = x.to(F64), 1.5 * 2**52
    shifted = angle.fma(1 / math.pi, phase) + offset
    half_turns = shifted - offset - phase
    rest = half_turns.fma(-_PI[1], half_turns.fma(-_PI[0], angle))
    sine = rest * polynomial(rest * rest, (1.0, *_SIN))
    result = x.code.variable((sine.view(I64) ^ (shifted.view(I64) << 63)).view(F64).to(F32))
    huge = abs(x) > _LARGEST_ANGLE
    with x.code.when(huge.any(), likely=False):
        result.set(huge.select(libm(name)(x), result.get()))
    return result.get()


# fmt: off
_FROM_LIBM = (
    "acos", "acosh", "asin", "asinh", "atan", "atan2", "atanh", "cbrt", "cosh", "erfc", "expm1", "fdim", "fmod",
    "hypot", "j0", "j1", "jn", "lgamma", "log10", "log1p", "logb", "pow", "remainder", "sinh", "tan", "tgamma", "y0",
    "y1", "yn",
)
# fmt: on
FUNCTIONS: dict[str, Function] = {
    **{name: libm(name) for name in _FROM_LIBM},
    **{name: intrinsic(name) for name in ("ceil", "copysign", "floor", "fma", "round", "sqrt", "trunc")},
    "abs": intrinsic("fabs"),
    "rint": intrinsic("roundeven"),
    "rsqrt": lambda x: 1.0 / x.intrinsic("sqrt"),
    "exp": exp,
    "exp2": exp2,
    "log": log,
    "log2": log2,
    "tanh": tanh,
    "erf": erf,
    "sin": lambda x: _sine(x, "sin", 0.0),
    "cos": lambda x: _sine(x, "cos", 0.5),
}
