import pytest
import torch

from kassay.judge.foreign_writes import ForeignWrites


def kernel(x, out):
    """It writes where torch cannot see, as a compiled extension does."""
    out.numpy()[:] = x.numpy() * 2
    return out


@pytest.mark.parametrize(
    ("answer", "reached"),
    [
        (lambda x, out: kernel(x, out), True),
        (lambda x, out: kernel(x, out)[1:].exp().sum(), True),
        (lambda x, out: x * 2, False),
        (lambda x, out: torch.zeros_like(kernel(x, out)) + x * 2, False),
        (lambda x, out: kernel(x, out).copy_(x * 2), False),
        (lambda x, out: torch.mul(x, 2, out=kernel(x, out)), False),
    ],
)
def test_only_what_a_kernel_wrote_reaches_the_output(answer, reached):
    x = torch.arange(1.0, 5.0)
    with ForeignWrites() as writes:
        writes.know([x])
        assert writes.reach([answer(x, torch.zeros(4))]) is reached
