import math
import tomllib
from importlib import resources

import pytest
import torch

from kassay import contracts
from kassay.contracts import conventions
from kassay.contracts.candidates import Candidate, all_slips
from kassay.contracts.goldens.base import Setting
from kassay.contracts.slips.register import ANYTHING


def mistaken(spec, name, **setting):
    candidate = next(each for each in Candidate(spec).further() if each.causes[0].name == name)
    return candidate.golden(Setting(**setting))


def test_every_name_that_a_diagnosis_can_give_is_explained():
    entries = tomllib.loads((resources.files("kassay.contracts") / "mistakes.toml").read_text(encoding="utf-8"))
    names = {each.name for each in all_slips()} | {row[0] for row in conventions._READINGS + conventions._FORMS}
    assert entries.keys() == names | {"other-scale"}
    assert all(list(entry) == ["title", "cause", "example", "fix"] for entry in entries.values())


@pytest.mark.parametrize(
    ("name", "tile", "scores", "values", "right", "wrong"),
    [
        ("divided-twice", 0, [0, 0], [2, 4], 3, 1.5),
        ("never-divided", 0, [0, 0], [2, 4], 3, 6),
        ("padding-in-softmax", 4, [0, 0], [2, 4], 3, 1.5),
        ("accumulator-not-rescaled", 1, [0, math.log(3)], [4, 0], 1, 3),
        ("nothing-rescaled", 1, [0, math.log(3)], [4, 0], 1, 2),
        ("finite-mask", 1, [-math.inf, -math.inf], [2, 4], 0, 3),
    ],
)
def test_the_counter_examples_of_the_softmax(name, tile, scores, values, right, wrong):
    spec = contracts.attention(head_dim=1)
    inputs = [torch.tensor(each, dtype=torch.float64).view(1, 1, -1, 1) for each in ([1], scores, values)]
    assert float(spec.golden(*inputs)) == pytest.approx(right)
    assert float(mistaken(spec, name, tile=tile)(*inputs)) == pytest.approx(wrong)


def test_the_counter_example_of_causal_alignment():
    spec = contracts.attention(head_dim=1, causal="bottom_right")
    inputs = torch.zeros(1, 1, 1, 1), torch.zeros(1, 1, 4, 1), torch.arange(1.0, 5).view(1, 1, 4, 1)
    assert (float(spec.golden(*inputs)), float(mistaken(spec, "top-left-causal")(*inputs))) == (2.5, 1)


def test_the_counter_examples_of_quantisation():
    spec = contracts.row_quant()
    assert float(mistaken(spec, "max-without-abs")(torch.tensor([[-4.0, 1.0]]))[1]) == pytest.approx(1 / 127)
    assert mistaken(spec, "scale-per-tile", tile=1)(torch.tensor([[1.0, 127.0]]))[0].tolist() == [[127, 127]]


def test_the_counter_example_of_split_k():
    spec, inputs = contracts.matmul(activation="relu"), (torch.ones(1, 2), torch.tensor([[2.0], [-3.0]]))
    assert (float(spec.golden(*inputs)), float(mistaken(spec, "activation-per-split", tile=1)(*inputs))) == (0, 2)


SPECS = [
    contracts.attention(head_dim=4, causal="bottom_right", lse=True, backward=True),
    contracts.attention(head_dim=4, mask="keep", bias="after_scale", sinks="logits", lengths="counts"),
    contracts.attention(head_dim=4, layout="TND", sinks="kv", sparse="tokens"),
    contracts.mla(latent_dim=4, rope_dim=2, page_size=4),
    contracts.attention(head_dim=4, causal="top_left"),
    contracts.sage_attention(head_dim=4),
    contracts.dual_kv_attention(head_dim=4, mask="keep"),
    contracts.split_kv_merge(partials="normalised", split_counts=True, lse=True),
    contracts.linear_attention(head_dim=4, gate=True, initial_state=True, backward=True),
    contracts.matmul(dequant="group", offset="add", bias="full", activation="relu"),
    contracts.grouped_matmul(),
    contracts.layer_norm(),
    contracts.row_quant(),
    contracts.rope(),
    contracts.rope(positions=True),
]


def test_every_mistake_shows_on_some_hard_case(draw):
    def results(golden, inputs):
        outputs = golden(*inputs)
        outputs = [each.double() for each in (outputs if isinstance(outputs, tuple) else [outputs])]
        leaves = [each for each in inputs if each.requires_grad]
        return outputs + list(
            torch.autograd.grad(outputs[0].sin().sum(), leaves, materialize_grads=True) if leaves else ()
        )

    unseen = set(all_slips())
    for spec in SPECS:
        for case in spec.hard_cases():
            inputs = list(draw(spec, case).values())
            truth = results(spec.golden, inputs)
            for candidate in [each for each in Candidate(spec).further() if each.causes[0] in unseen]:
                found = results(candidate.golden(candidate.settings([16])[0]), inputs)
                if not candidate.causes[0].vague:
                    found = [each.where(each != ANYTHING, right) for each, right in zip(found, truth, strict=True)]
                if not all(torch.allclose(*pair, rtol=1e-7, equal_nan=True) for pair in zip(found, truth, strict=True)):
                    unseen.remove(candidate.causes[0])
    assert not unseen
