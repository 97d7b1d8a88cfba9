import pytest

import kassay
from kassay.errors import UsageError

SOURCE = """\
import torch
import kassay
from operator_api import OperatorCase

DTYPE = torch.float32


def make_cases(runtime):
    return [OperatorCase(((40, 32), (32, 32)), {"ROWS": 40})]


def golden(x, w):
    a = kassay.checkpoint("product", x @ w)
    b = kassay.checkpoint("gate", x.sigmoid())
    c = kassay.checkpoint("active", a.relu())
    return kassay.checkpoint("gated", b * c).sum(-1)


def custom_op(x, w):
    product = torch.empty_like(x)
    torch.mm(x, w, out=product)
    kassay.checkpoint("product", product)
    gate = 1 / (1 + torch.exp(-x))
    kassay.checkpoint("gate", gate)
    active = product.clamp(min=0)
    kassay.checkpoint("active", active)
    gated = gate * active
    for tile in gated.split(16):
        kassay.checkpoint("gated", tile)
    return gated.sum(1)
"""


def states(result):
    return {each.name: each.state for each in result.checkpoints}


def test_outside_bisect_a_checkpoint_is_its_tensor():
    tensor = object()
    assert kassay.checkpoint("x", tensor) is tensor
    with pytest.raises(TypeError):
        kassay.checkpoint(tensor, "x")


def test_a_right_op_passes(bisect):
    assert bisect(SOURCE).exit_code == 0


@pytest.mark.parametrize(
    ("old", "new", "name"),
    [
        ("torch.mm(x, w,", "torch.mm(x, w.T,", "product"),
        ("exp(-x)", "exp(x)", "gate"),
        ("gate * active", "gate + active", "gated"),
        ("gated.sum(1)", "gated.mean(1)", None),
    ],
)
def test_the_line_that_makes_the_first_wrong_checkpoint_is_named(bisect, line_of, old, new, name):
    result = bisect(SOURCE.replace(old, new))
    assert result.exit_code == 5
    assert result.findings[0].suspects[0].line == line_of(SOURCE, old)
    wrong = [each for each in result.checkpoints if each.state == "wrong"]
    assert min(wrong, key=lambda each: each.position).name == name if name else not wrong


def test_a_difference_that_is_masked_later_is_not_blamed(bisect, line_of):
    source = SOURCE.replace('"product", product', '"product", product.clamp(min=-1)').replace("exp(-x)", "exp(x)")
    assert bisect(source).findings[0].suspects[0].line == line_of(source, "exp(x)")


@pytest.mark.parametrize(("new", "state"), [("pass", "unwritten"), ("product.zero_()", "zero")])
def test_an_unwritten_or_zero_checkpoint_is_reported_as_such(bisect, new, state):
    assert states(bisect(SOURCE.replace("torch.mm(x, w, out=product)", new)))["product"] == state


def test_padding_and_a_narrower_dtype_are_no_fault(bisect):
    padded = '"gate", torch.cat([gate, gate[:8] * 99]).bfloat16())'
    result = bisect(SOURCE.replace('"gate", gate)', padded).replace("gate * active", "gate + active"))
    assert (states(result)["gate"], states(result)["gated"]) == ("right", "wrong")


@pytest.mark.parametrize(
    ("new", "words"),
    [('"other", gate)', "Only the golden has 'gate'"), ('"gate", gate[:, :5])', r"\[40, 5\]"), ('"gate", [])', "list")],
)
def test_lists_that_disagree_are_refused_even_if_the_op_is_right(bisect, new, words):
    with pytest.raises(UsageError, match=words):
        bisect(SOURCE.replace('"gate", gate)', new))


def test_a_checkpoint_that_cannot_matter_is_still_read(bisect, line_of):
    source = SOURCE.replace('"product", product', '"product", product * 0').replace("gated.sum(1)", "gated.mean(1)")
    result = bisect(source)
    assert states(result) == {"product": "zero", "gate": "right", "active": "right", "gated": "right"}
    assert result.findings[0].suspects[0].line == line_of(source, "gated.mean(1)")


def test_keywords_and_a_transposed_checkpoint(bisect, line_of):
    source = SOURCE.replace('"product", product', '"product", product.T').replace("clamp(min=0)", "clamp(min=1)")
    result = bisect(source.replace('("active", active)', '(name="active", tensor=active)'))
    assert result.findings[0].suspects[0].line == line_of(source, "clamp(min=1)")


def test_a_half_written_checkpoint_shows_no_tiny_error(bisect):
    result = bisect(SOURCE.replace("torch.mm(x, w, out=product)", "product[:32] = x[:32] @ w"))
    assert {(each.state, each.error) for each in result.checkpoints if each.name == "product"} == {("wrong", None)}
