"""What kassay's torch dispatch modes share: cheap entry, and a view inside the ops that are made of other ops."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor
from torch._C import DispatchKey
from torch._ops import OpOverload
from torch.utils._python_dispatch import TorchDispatchMode

from kassay.tracing.ops import Op, Route, describe

Arguments = tuple[Any, ...]
Keywords = dict[str, Any]


@contextmanager
def untraced() -> Iterator[None]:
    """Run kassay's own torch code unseen by autograd, autocast and every mode, a pretended GPU included."""
    with (
        torch._C.DisableTorchFunction(),
        torch._C._DisableTorchDispatch(),
        torch._C._DisableAutocast(),
        torch.no_grad(),
    ):
        yield


def tensors_in(value: Any) -> list[Tensor]:
    """The tensors in an op's arguments or results, in order."""
    if isinstance(value, Tensor):
        return [value]
    if isinstance(value, list | tuple):
        return [tensor for item in value if isinstance(item, Tensor | list | tuple) for tensor in tensors_in(item)]
    return []


def map_tensors(change: Callable[[Tensor], Any], value: Any) -> Any:
    if isinstance(value, Tensor):
        return change(value)
    if isinstance(value, list | tuple):
        items = [map_tensors(change, item) for item in value]
        return items if isinstance(value, list) else tuple(items)
    return value


class OpMode(TorchDispatchMode):
    """A dispatch mode that is shown only basic ops."""

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # Otherwise the first op imports dynamo, which takes over a second.

    def __torch_dispatch__(
        self, func: OpOverload, types: tuple[type, ...], args: Arguments = (), kwargs: Keywords | None = None
    ) -> Any:
        if any(kind is not Tensor and kind is not torch.nn.Parameter for kind in types):
            return NotImplemented  # The subclass unwraps itself, and its plain ops come back here.
        op, kwargs = describe(func), kwargs or {}
        if op.route is Route.COMPOSITE:
            with self:
                return func._op_dk(DispatchKey.CompositeImplicitAutograd, *args, **kwargs)
        if op.route is Route.CUSTOM and (tensors := tensors_in((*args, *kwargs.values()))):
            # A user's op holds torch code and launches of its own, which must see the declared dtypes too.
            backend = DispatchKey.CPU if all(tensor.is_cpu for tensor in tensors) else DispatchKey.CUDA
            with self:
                return func.redispatch(torch._C.DispatchKeySet(backend), *args, **kwargs)
        return self.handle(op, args, kwargs)

    def handle(self, op: Op, args: Arguments, kwargs: Keywords) -> Any:
        """Run one op. The mode is off meanwhile."""
        return op.overload(*args, **kwargs)
