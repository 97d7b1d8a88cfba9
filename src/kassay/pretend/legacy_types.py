"""`torch.cuda.FloatTensor` and its kin, as constructors and in `isinstance`."""

from collections.abc import Iterator
from typing import Any

import torch

from kassay.pretend import state
from kassay.pretend.patches import Patch, StandInClass, replacing, wrapping

_KINDS = ("Float", "Double", "Half", "BFloat16", "Byte", "Char", "Short", "Int", "Long", "Bool")


class _TensorType(StandInClass):
    dtype: torch.dtype
    is_cuda = True

    def __call__(cls, *args: Any) -> Any:
        if not state.OPEN:
            return cls.original(*args)
        return getattr(torch, cls.__name__)(*args).cuda()

    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, torch.Tensor) and instance.is_cuda and instance.dtype is cls.dtype


def _set_default(set_default: Any, kind: Any) -> None:
    name = kind if isinstance(kind, str) else f"{kind.__module__}.{kind.__name__}"
    set_default(name.replace(".cuda.", "."))
    torch.set_default_device("cuda" if ".cuda." in name else None)


def patches() -> Iterator[Patch]:
    yield wrapping(torch, "set_default_tensor_type", _set_default)
    names = [f"{kind}Tensor" for kind in _KINDS]
    members = {name: {"__module__": "torch.cuda", "dtype": getattr(torch, name).dtype} for name in names}
    yield from replacing(torch.cuda, {name: _TensorType(name, (), members[name]) for name in names})
