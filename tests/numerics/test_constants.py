import math

import numpy
import pytest

from kassay.numerics.constants import Reading


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        (1.44269504, math.log2(math.e)),
        (0.69314718, math.log(2)),
        (0.7978845608, math.sqrt(2 / math.pi)),
        (-0.70710678, -math.sqrt(0.5)),
        (float(numpy.float32(1 / 768)), 1 / 768),
        (1.44269504 / math.sqrt(96), math.log2(math.e) / math.sqrt(96)),
    ],
)
def test_a_typed_constant_is_read_as_what_it_stands_for(typed, meant):
    assert Reading()(typed) == pytest.approx(meant, rel=1e-15, abs=0)


@pytest.mark.parametrize("number", [1.4427, 0.044715, 1e-5, 0.9999999, 0.5, 3.0, 0.0, math.inf])
def test_a_constant_that_means_itself_is_left_alone(number):
    assert Reading()(number) == number
