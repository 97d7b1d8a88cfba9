import pytest
import torch

from kassay.judge.cases import Variation
from kassay.judge.inputs import vary
from kassay.operators.model import Operator
from operator_api import InputBundle

OPERATOR = Operator(name="op", make_cases=list, golden=abs, custom_op=abs)


@pytest.mark.parametrize(
    ("layout", "strides", "offset"),
    [("padded", (21, 1), 0), ("transposed", (1, 3), 0), ("stepped", (10, 2), 0), ("offset", (5, 1), 1)],
)
def test_a_layout_keeps_the_values(layout, strides, offset):
    x = torch.randn(3, 5)
    (view,) = vary(OPERATOR, InputBundle((x,)), Variation(layout=layout)).args
    assert (view.stride(), view.storage_offset()) == (strides, offset)
    assert torch.equal(view, x)


@pytest.mark.parametrize(
    ("values", "holds"),
    [
        ("negative", lambda x: x.max() < 0),
        ("tiny", lambda x: 0 < x.abs().max() < 0.01),
        ("large", lambda x: x.max() > 89),
        ("ascending", lambda x: (x.diff() >= 0).all()),
        ("tied", lambda x: len(x.unique()) == 3),
    ],
)
def test_values_change_in_floats_alone(values, holds):
    indices = torch.arange(5)
    x, same = vary(OPERATOR, InputBundle((torch.zeros(1000), indices)), Variation(values=values)).args
    assert holds(x)
    assert same is indices


def test_a_view_that_the_file_made_is_left_alone():
    assert vary(OPERATOR, InputBundle((torch.randn(3, 5).T,)), Variation(layout="padded")) is None
