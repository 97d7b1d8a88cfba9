"""Make a case's inputs, and give them the layouts and values of generated cases."""

from collections import Counter
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from kassay.errors import UsageError
from kassay.judge.arguments import Place, View, bits, input_tensors, is_plain, map_inputs
from kassay.judge.cases import Case, Variation
from kassay.operators.model import Operator
from operator_api import InputBundle, OperatorCase, RuntimeContext


def make_inputs(operator: Operator, case: OperatorCase, runtime: RuntimeContext) -> InputBundle:
    if operator.input_factory is not None:
        return _bundle(operator.input_factory(case, runtime))
    shapes = [shape for shape in Case.of(case).shapes if shape is not None]
    if len(shapes) != len(case.input_shapes):
        raise UsageError(
            f"input_shapes must hold one shape for each input, such as ((100,),) or ((8, 64), (64,)), "
            f"not {case.input_shapes!r}. For other inputs, define input_factory."
        )
    return InputBundle(tuple(_random(shape, operator.dtype, runtime.device) for shape in shapes))


def _bundle(made: Any) -> InputBundle:
    bundle = made if isinstance(made, InputBundle) else InputBundle(made)
    if not isinstance(bundle.args, tuple | list):
        raise UsageError(
            f"input_factory must return a tuple of arguments, or an InputBundle of one, not a "
            f"{type(bundle.args).__name__}. Write (tensor,) for a single input."
        )
    return InputBundle(tuple(bundle.args), dict(bundle.kwargs or {}))


def _random(shape: tuple[int, ...], dtype: torch.dtype, device: torch.device) -> Tensor:
    if dtype.is_complex or dtype == torch.float64:
        return torch.randn(shape, dtype=dtype, device=device)
    if dtype.is_floating_point:
        return torch.randn(shape, dtype=torch.float32, device=device).to(dtype)
    low, high = (0, 2) if dtype == torch.bool else (-100 if dtype.is_signed else 0, 101)
    return torch.randint(low, high, shape, device=device).to(dtype)


def vary(operator: Operator, inputs: InputBundle, variation: Variation) -> InputBundle | None:
    """`inputs` with a variation's values and layout, or None if it applies to none of them."""

    def revalue(place: Place, tensor: Tensor) -> Tensor | None:
        free = operator.input_factory is None or operator.is_among(place[0], operator.domain.free_inputs)
        return _with_values(tensor, variation) if free and tensor.is_floating_point() else None

    varied: InputBundle | None = inputs
    if variation.values is not None:
        varied = _replace(inputs, revalue)
    if varied is not None and (layout := variation.layout) not in (None, "expanded"):
        # Every second input stays as it is, for the kernels that read one input with another's strides.
        kept = list(input_tensors(varied))[::2] if layout == "mixed" else []
        varied = _replace(varied, lambda place, tensor: None if place in kept else _with_layout(tensor, layout))
    return varied


def disturb(inputs: InputBundle) -> None:
    """Give inputs other values in place, when no valid ones can be drawn. Integers move only if no float can."""
    tensors = [tensor.detach() for tensor in input_tensors(inputs).values() if is_plain(tensor)]
    floats = [tensor for tensor in tensors if tensor.is_floating_point()]
    for tensor in floats or tensors:
        stored = tensor[tuple(slice(None) if stride else slice(1) for stride in tensor.stride())]
        stored.copy_(stored.double().roll(1) * 0.75 if floats else stored.roll(1))


def _replace(inputs: InputBundle, change: Callable[[Place, Tensor], Tensor | None]) -> InputBundle | None:
    """Views and aliases are left as they are, since the file made them on purpose."""
    plain = {place: tensor for place, tensor in input_tensors(inputs).items() if is_plain(tensor)}
    users = Counter(tensor.untyped_storage() for tensor in plain.values())
    changed = {}
    for place, tensor in plain.items():
        ordinary = type(tensor) is Tensor and tensor.is_contiguous() and users[tensor.untyped_storage()] == 1
        if ordinary and tensor.numel() and (new := change(place, tensor.detach())) is not None:
            changed[place] = new.requires_grad_(tensor.requires_grad)
    return map_inputs(inputs, lambda place, tensor: changed.get(place, tensor)) if changed else None


_VALUES: dict[str | None, Callable[[Tensor], Tensor]] = {
    "negative": lambda normal: -1 - normal.abs(),
    "tiny": lambda normal: normal * 1e-3,
    "large": lambda normal: normal * 60,  # exp overflows float32 at 89.
    "ascending": lambda normal: (normal * 2).flatten().sort().values.reshape(normal.shape),
    "halves": lambda normal: (normal * 3).floor() + 0.5,  # Where the rules of rounding part.
    # Not round numbers, on which a kernel's constant might sit.
    "tied": lambda normal: normal.round().clamp(-1, 1) * 0.83 + 0.29,
    "zeros": lambda normal: normal.index_fill(0, normal.new_zeros(1, dtype=torch.long), 0.0),
}


def _with_values(tensor: Tensor, variation: Variation) -> Tensor:
    normal = torch.randn(tensor.shape, dtype=torch.float64, device=tensor.device)
    if variation.threshold is None:
        values = _VALUES[variation.values](normal)
    else:
        values = normal * 1.5 * abs(variation.threshold)
    limits = torch.finfo(tensor.dtype)
    return values.clamp(limits.min, limits.max).to(tensor.dtype)


def _with_layout(tensor: Tensor, layout: str | None) -> Tensor | None:
    shape, rank = tuple(tensor.shape), tensor.dim()
    if layout == "mixed":
        layout = "padded" if rank > 1 else "stepped"
    if rank < (2 if layout in ("padded", "transposed") else 1):
        return None
    shapes: dict[str | None, tuple[int, ...]] = {
        "padded": (*shape[:-1], shape[-1] + 16),
        "transposed": (*shape[:-2], *reversed(shape[-2:])),
        "stepped": (*shape[:-1], shape[-1] * 2),
        "offset": shape,
    }
    owner = torch.empty(shapes[layout], device="meta")
    strides = list(owner.mT.stride() if layout == "transposed" else owner.stride())
    strides[-1] *= 2 if layout == "stepped" else 1
    offset = int(layout == "offset")
    nbytes = (owner.numel() + offset) * tensor.dtype.itemsize
    # The gaps are NaN in every float type. Among integers they are zero, so that a stray index does no harm.
    gap = 0xFF if tensor.is_floating_point() else 0
    storage = torch.full((nbytes,), gap, dtype=torch.uint8, device=tensor.device).untyped_storage()
    view = View(tensor.dtype, tensor.device, offset, shape, tuple(strides)).on(storage)
    bits(view).copy_(bits(tensor))
    return view
