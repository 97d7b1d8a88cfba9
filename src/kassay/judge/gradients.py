"""Autograd's gradients, for the same random upstream gradient on both sides."""

import zlib
from collections.abc import Callable
from typing import Any

import numpy
import torch
from torch import Tensor

from kassay.judge.arguments import Place, input_tensors, is_plain, tensors_of
from operator_api import InputBundle


def require_gradients(inputs: InputBundle) -> None:
    """Mark every float input, unless the file has marked the ones that it wants."""
    tensors = input_tensors(inputs).values()
    if not any(tensor.requires_grad for tensor in tensors):
        for tensor in tensors:
            if is_plain(tensor) and (tensor.is_floating_point() or tensor.is_complex()):
                tensor.requires_grad_()


def gradients(
    outputs: Any,
    inputs: InputBundle,
    seed: int,
    see_upstream: Callable[[list[Tensor]], object] = len,
    *,
    expand: bool = False,
) -> dict[Place, Tensor]:
    """The gradient of each marked input, which is zero if no output depends on it.

    With `expand`, each upstream gradient has a stride of 0 along its first axis, as the gradient of a sum has.
    """
    leaves = {place: tensor for place, tensor in input_tensors(inputs).items() if tensor.requires_grad}
    roots = {path: output for path, output in tensors_of(outputs).items() if output.requires_grad}
    found: tuple[Tensor | None, ...] = (None,) * len(leaves)
    if roots and leaves:
        upstream = [_upstream(output, seed + zlib.crc32(path.encode())) for path, output in roots.items()]
        if expand:
            upstream = [each[:1].clone().expand_as(each) if each.dim() else each for each in upstream]
        see_upstream(upstream)
        found = torch.autograd.grad(list(roots.values()), list(leaves.values()), upstream, allow_unused=True)
    return {
        place: torch.zeros_like(leaf) if gradient is None else gradient.to_dense()
        for (place, leaf), gradient in zip(leaves.items(), found, strict=True)
    }


def _upstream(output: Tensor, seed: int) -> Tensor:
    """NumPy draws it, so that it is the same whatever the op has done to torch's generators."""
    values = numpy.random.default_rng(seed).standard_normal(tuple(output.shape))
    return torch.tensor(values, dtype=output.dtype, device=output.device)
