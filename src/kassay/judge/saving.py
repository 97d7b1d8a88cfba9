"""Write a failing case to a file that `torch.load` reads on any machine."""

from collections.abc import Mapping
from pathlib import Path

import torch

from kassay.errors import UsageError
from kassay.tracing.modes import untraced


def save_failure(path: Path, contents: Mapping[str, object]) -> None:
    try:
        with untraced(), path.open("wb") as stream:
            torch.save(_portable(contents), stream)
    except OSError as error:
        raise UsageError(f"Cannot write {path}: {error.strerror}.") from error


def _portable(value: object) -> object:
    """Tensors keep their strides. An object that only the operator file could rebuild becomes its description."""
    if type(value) in (torch.Tensor, torch.nn.Parameter) and isinstance(value, torch.Tensor):
        return value.detach().cpu()
    if isinstance(value, Mapping):
        return {_portable(key): _portable(item) for key, item in value.items()}
    if isinstance(value, tuple | list):
        return (list if isinstance(value, list) else tuple)(map(_portable, value))
    return value if value is None or type(value) in (bool, int, float, str, torch.dtype) else repr(value)
