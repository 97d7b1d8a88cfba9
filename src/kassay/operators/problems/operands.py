"""Make the inputs that a workload describes."""

import math
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from kassay.errors import UsageError
from kassay.operators.problems.schema import Definition, Operand, Scalar, Stored, Workload

Shaper = Callable[[Tensor], Tensor]


def _causal(normal: Tensor) -> Tensor:
    if normal.dim() < 2 or normal.shape[-1] != normal.shape[-2]:
        return (normal > 0).float()
    return torch.full_like(normal, -6e4).triu(1)


_BY_NAME: dict[str, Shaper] = {
    r"(.*_)?(rstd|std|var|variance)\d*": lambda normal: normal.abs() + 0.1,
    r"(rope_)?cos(_cached)?": torch.cos,
    r"(rope_)?sin(_cached)?": torch.sin,
    r"(attention|causal)_mask": _causal,
    r"(x|text|drop|aspect_ratio)_mask": lambda normal: (normal > 0).float(),
    r"(attn|attention|routing)_weights": lambda normal: normal.softmax(-1),
    r"A_cumsum": lambda normal: (-0.1 * normal.sigmoid()).cumsum(-1),
    r"A_log": lambda normal: -1 - 4 * normal.sigmoid(),
    r"g": lambda normal: -5 * normal.sigmoid(),
}
"""SOL-ExecBench's references expect such values of a random input with such a name."""
_MATRIX = re.compile(r"(.*_)?(weights?|projs?|weight_matrix)\d*")


def dtype_of(operand: Operand) -> torch.dtype:
    return torch.float4_e2m1fn_x2 if operand.dtype.startswith("float4") else getattr(torch, operand.dtype)


def is_any_float(name: str, workloads: Sequence[Workload], definition: Definition) -> bool:
    """Whether an input is plain noise, so that generated cases may give it other values."""
    kinds = {_kind(name, workload, definition) for workload in workloads}
    return kinds == {"random"} and _shaper(name) is None and dtype_of(definition.inputs[name]).itemsize > 1


def make_operands(
    definition: Definition,
    workload: Workload,
    axes: Mapping[str, int],
    device: torch.device,
    roots: Sequence[Path],
    custom: Callable[..., Mapping[str, Any]] | None,
) -> tuple[Any, ...]:
    """`roots` are the folders in which stored tensors may lie, and `custom` is the definition's own maker."""
    scalars = {name: each.value for name, each in workload.inputs.items() if isinstance(each, Scalar)}
    wanted = any(_kind(name, workload, definition) == "custom" for name in definition.inputs)
    made = custom({**axes, **scalars}, device) if custom is not None and wanted else {}

    def make(name: str, operand: Operand) -> Any:
        if isinstance(stored := workload.inputs.get(name), Stored):
            value = _load(name, stored, operand, axes, roots).to(device)
        elif name in scalars:
            return scalars[name]
        elif _kind(name, workload, definition) != "custom":
            value = _random(name, operand.shape_at(axes), dtype_of(operand), device)
        elif name in made:
            return made[name].to(device) if isinstance(made[name], Tensor) else made[name]
        else:
            raise UsageError(f"{definition.custom_inputs_entrypoint} gives no {name}, which the workload asks of it.")
        return value.item() if operand.shape is None else value

    return tuple(make(name, operand) for name, operand in definition.inputs.items())


def _kind(name: str, workload: Workload, definition: Definition) -> str:
    if name in workload.inputs:
        return workload.inputs[name].type
    return "custom" if definition.custom_inputs_entrypoint else "random"


def _shaper(name: str) -> Shaper | None:
    return next((shaper for pattern, shaper in _BY_NAME.items() if re.fullmatch(pattern, name)), None)


def _random(name: str, shape: tuple[int, ...], dtype: torch.dtype, device: torch.device) -> Tensor:
    if dtype is torch.float4_e2m1fn_x2:
        packed = (*shape[:-1], shape[-1] // 2)
        return torch.randint(256, packed, dtype=torch.uint8, device=device).view(dtype)
    if not dtype.is_floating_point:
        low, high = {torch.bool: (0, 2), torch.int8: (-128, 128), torch.uint8: (0, 256)}.get(dtype, (-1024, 1024))
        return torch.randint(low, high, shape, device=device).to(dtype)
    values = torch.randn(shape, dtype=dtype if dtype is torch.float64 else torch.float32, device=device)
    if dtype.itemsize == 1:
        values = values.clamp(-2, 2)
    elif (shaper := _shaper(name)) is not None:
        values = shaper(values)
    elif len(shape) > 1 and _MATRIX.fullmatch(name):
        values = values / math.sqrt(max(shape[-1], 1))
    return values.to(dtype)


def _load(name: str, stored: Stored, operand: Operand, axes: Mapping[str, int], roots: Sequence[Path]) -> Tensor:
    from safetensors import SafetensorError, safe_open

    file = next((root / stored.path for root in roots if (root / stored.path).is_file()), None)
    if file is None:
        raise UsageError(f"{name} is stored in {stored.path}, which is neither in {roots[0]} nor in a folder above it.")
    try:
        with safe_open(file, "pt") as tensors:
            tensor = tensors.get_tensor(stored.tensor_key).clone()
    except (SafetensorError, OSError) as error:
        hint = "If it is a pointer of Git LFS, run git lfs pull."
        raise UsageError(f"Cannot read {stored.tensor_key!r} from {file}: {error}. {hint}") from error
    found, declared = (tuple(tensor.shape), tensor.dtype), (operand.shape_at(axes), dtype_of(operand))
    if found != declared and operand.shape is not None and not operand.dtype.startswith("float4"):
        raise UsageError(f"{file.name} holds {name} as {found}, and the definition and the workload say {declared}.")
    return tensor
