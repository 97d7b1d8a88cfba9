import pytest
import torch


@pytest.fixture
def draw():
    """A case's inputs by name, with the floats in float64."""

    def draw(contract, case):
        torch.manual_seed(0)
        inputs = contract.make_inputs(case)
        wide = (
            each.detach().double().requires_grad_(each.requires_grad) if each.is_floating_point() else each
            for each in inputs
        )
        return dict(zip(contract.inputs, wide, strict=True))

    return draw


@pytest.fixture
def each_case(draw):
    """The inputs of each hard case, and the golden's result."""

    def each_case(contract):
        for case in contract.hard_cases():
            inputs = draw(contract, case)
            yield inputs, contract.golden(*inputs.values())

    return each_case
