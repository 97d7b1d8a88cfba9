import math

import numpy as np
import pytest

from kassay.engine.codegen.library.functions import FUNCTIONS

ORACLES = {
    **{name: getattr(np, name) for name in ("exp", "exp2", "log", "log2", "sin", "cos", "tanh", "sqrt", "floor")},
    "erf": lambda x: np.vectorize(math.erf)(x.astype(np.float64)),
    "rsqrt": lambda x: 1 / np.sqrt(x),
}


def arguments(dtype):
    random, limits = np.random.default_rng(0), np.finfo(dtype)
    anything = np.frombuffer(random.bytes(20_000 * limits.bits // 8), dtype)
    spans = [random.uniform(-reach, reach, 20_000) for reach in (2, 10, 160, 1100, 2e6)]
    edges = np.array([0, 1, np.inf, np.nan, limits.max, limits.tiny, limits.smallest_subnormal, 128, 150, 1024, 1075])
    return np.concatenate([anything, *spans, edges, -edges, np.arange(5000) * (np.pi / 2)]).astype(dtype)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", ORACLES)
def test_is_within_two_ulp_everywhere(apply, name, dtype):
    x = arguments(dtype)
    exact = ORACLES[name](x.astype(np.longdouble))
    rounded, got = exact.astype(dtype), apply(FUNCTIONS[name], x, lanes=16)
    finite = np.isfinite(rounded)
    np.testing.assert_array_equal(got[~finite], rounded[~finite])
    np.testing.assert_array_equal(np.signbit(got[exact == 0]), np.signbit(rounded[exact == 0]))
    assert (abs(got - exact) / np.spacing(np.minimum(abs(rounded), np.finfo(dtype).max / 2)))[finite].max() <= 2


@pytest.mark.parametrize("name", ["exp", "log2", "cos", "erfc"])
def test_does_not_depend_on_the_number_of_lanes(apply, name):
    x = arguments(np.float32)[::100]
    np.testing.assert_array_equal(apply(FUNCTIONS[name], x, lanes=1), apply(FUNCTIONS[name], x, lanes=64))


def test_powers_of_two_are_exact(apply):
    exponents = np.arange(-149, 128)
    powers = np.ldexp(np.float32(1), exponents)
    np.testing.assert_array_equal(apply(FUNCTIONS["exp2"], exponents.astype(np.float32)), powers)
    np.testing.assert_array_equal(apply(FUNCTIONS["log2"], powers), exponents)
