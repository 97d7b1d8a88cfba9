"""The pretended GPU under the name of another kind of device, which torch need not know."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Self

import torch
from torch import Tensor
from torch.utils._device import DeviceContext

from kassay.pretend import state
from kassay.pretend.patches import Patch, applied, returning, wrapping
from kassay.pretend.transfers import Function


class NamedDevice(str):
    """Stands in for a `torch.device`, such as "xyz:0".

    Teaching torch a name cannot be undone, and makes it look for that device's runtime. A string passes torch's
    parsing of arguments, which comes before any mode.
    """

    _contexts: list[DeviceContext] = []  # noqa: RUF012

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        return torch.device

    @property
    def type(self) -> str:
        return str(self).partition(":")[0]

    @property
    def index(self) -> int | None:  # type: ignore[override]
        return int(str(self).partition(":")[2]) if ":" in self else None

    def __eq__(self, other: object) -> bool:
        return isinstance(other, torch.device) and (str(other).replace("cuda", self.type) == str(self))

    def __ne__(self, other: object) -> bool:
        return not self == other

    __hash__ = str.__hash__

    def __repr__(self) -> str:
        return f"device(type={self.type!r}{'' if self.index is None else f', index={self.index}'})"

    def __reduce__(self) -> tuple[Any, ...]:
        return NamedDevice, (str(self),)

    def __enter__(self) -> Self:
        self._contexts.append(context := DeviceContext(self))
        context.__enter__()
        return self

    def __exit__(self, *exception: object) -> None:
        self._contexts.pop().__exit__(*exception)


@contextmanager
def called(kind: str, module: object) -> Iterator[None]:
    """Make the pretended GPU say that it is `kind:0`, and that there is no CUDA. `module` becomes `torch.kind`.

    "cuda" still names the same device, since torch's own code and kassay's reach it by that name.
    """

    def as_cuda(function: Function, /, *args: Any, **kwargs: Any) -> Any:
        def renamed(value: object) -> object:
            return "cuda" if isinstance(value, str) and str(value) == kind else value

        return function(*map(renamed, args), **{name: renamed(value) for name, value in kwargs.items()})

    def move(owner: Any, device: Any = None, non_blocking: bool = False, **kwargs: Any) -> Any:
        return owner.to(kind if device is None else device, non_blocking=non_blocking, **kwargs)

    def restore(function: Function, storage: Any, location: str) -> Any:
        return storage if location.startswith(kind) else function(storage, location)

    def module_of(function: Function, device: Any = None) -> Any:
        """Torch would remember the answer."""
        return module if device is None or str(device).startswith(kind) else function(device)

    taking_a_kind = (
        *((torch, name) for name in ("is_autocast_enabled", "get_autocast_dtype")),
        *((owner, "__init__") for owner in (torch.autocast, torch.amp.GradScaler)),
        *((torch.amp, name) for name in ("custom_fwd", "custom_bwd")),
    )
    patches = (
        Patch(state, "SHOWN", NamedDevice(f"{kind}:0")),
        Patch(torch, kind, module),
        *(Patch(owner, kind, move) for owner in (Tensor, torch.nn.Module)),
        Patch(Tensor, f"is_{kind}", property(lambda tensor: tensor.device.type == kind)),
        Patch(torch.cuda, "is_available", returning(False)),
        Patch(torch.cuda, "is_bf16_supported", returning(True)),
        Patch(torch.cuda.amp.common, "amp_definitely_not_available", returning(False)),
        Patch(torch.accelerator, "is_available", returning(True)),
        Patch(torch.accelerator, "current_accelerator", returning(NamedDevice(kind))),
        wrapping(torch, "get_device_module", module_of),
        wrapping(torch.serialization, "default_restore_location", restore),
        wrapping(torch._C, "_is_autocast_available", as_cuda),
        *(wrapping(owner, name, as_cuda) for owner, name in taking_a_kind),
    )
    with applied(patches):
        try:
            yield
        finally:
            if str(torch.utils._device.CURRENT_DEVICE).startswith(kind):
                torch.set_default_device(None)
                torch.utils._device.CURRENT_DEVICE = None  # A checkpoint makes torch forget what it was before.
