from collections import namedtuple
from dataclasses import dataclass

import pytest
import torch

from kassay.judge.outputs import Mismatch, leaves, pair

X = torch.ones(2, 3)


class Lazy(torch.Tensor):
    pass


@dataclass
class Box:
    value: object


def mismatches(given, expected):
    return [item for item in pair(given, expected) if isinstance(item, Mismatch)]


def test_each_leaf_has_the_path_that_python_would_reach_it_by():
    assert list(leaves({"a": (1, [2]), 3: Box(None)})) == [
        ("output['a'][0]", 1),
        ("output['a'][1][0]", 2),
        ("output[3].value", None),
    ]


def test_the_order_of_keys_and_the_type_of_a_sequence_do_not_matter():
    pair_type = namedtuple("Pair", "first second")
    assert not mismatches({"b": [X, X], "a": torch.nn.Parameter(X)}, {"a": X, "b": pair_type(X, X)})


@pytest.mark.parametrize(
    ("given", "expected", "kind", "words"),
    [
        ({"y": X}, {"y": X, "saved_gate": X}, "structure", "output['saved_gate']"),
        ({"y": X, "debug": X}, {"y": X}, "structure", "output['debug']"),
        ((X,), (X, X), "structure", "1 items"),
        ((X,), X, "structure", "a tuple of 1"),
        ({0: X}, [X], "structure", "a dict of 1"),
        ([None], [X], "structure", "output[0] is None"),
        (X, None, "structure", "golden's is None"),
        (1, 1.0, "structure", "an int"),
        (X[0], X[:1], "shape", "(3,), but the golden's has shape (1, 3)"),
        (X.half(), X, "dtype", "float16, but the golden's is float32"),
        (X.as_subclass(Lazy), X, "tensor-type", "Lazy"),
        (X.to("meta"), X, "tensor-type", "no values"),
    ],
)
def test_a_difference_is_named(given, expected, kind, words):
    (mismatch,) = mismatches(given, expected)
    assert mismatch.kind == kind
    assert words in mismatch.message
