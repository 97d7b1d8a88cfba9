"""What kassay's torch dispatch modes share: cheap entry, and a view inside the ops that are made of other ops."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import CodeType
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
        torch._C._AutoDispatchBelowADInplaceOrView(),  # Unlike no_grad, it also lets inference tensors be written.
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

    supports_higher_order_operators = True

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # Otherwise the first op imports dynamo, which takes over a second.

    def __torch_dispatch__(
        self, func: Any, types: tuple[type, ...], args: Arguments = (), kwargs: Keywords | None = None
    ) -> Any:
        if any(kind.__module__.startswith("torch._subclasses") for kind in types):
            return func(*args, **kwargs or {})  # Fake and functional tensors belong to modes beneath this one.
        if any(kind is not Tensor and kind is not torch.nn.Parameter for kind in types):
            return NotImplemented  # The subclass unwraps itself, and its plain ops come back here.
        kwargs = kwargs or {}
        if not isinstance(func, OpOverload):  # A higher-order op, such as `cond`, runs as written.
            return func(*args, **kwargs)
        op = describe(func)
        if op.route is Route.COMPOSITE:
            with self:
                return func._op_dk(DispatchKey.CompositeImplicitAutograd, *args, **kwargs)
        tensors = tensors_in((*args, *kwargs.values())) if op.route is Route.CUSTOM else []
        if tensors and all(tensor.layout is torch.strided for tensor in tensors):
            # A user's op holds torch code and launches of its own, which the mode must see too.
            device = next((tensor.device.type for tensor in tensors if not tensor.is_cpu), "cpu")
            backend = getattr(DispatchKey, torch._C._dispatch_key_for_device(device))
            with self:
                return func.redispatch(torch._C.DispatchKeySet(backend), *args, **kwargs)
        return self.handle(op, args, kwargs)

    def handle(self, op: Op, args: Arguments, kwargs: Keywords) -> Any:
        """Run one op. The mode is off meanwhile."""
        return op.overload(*args, **kwargs)


def _hide_from_dynamo(code: CodeType) -> None:
    """Keep `torch.compile` from tracing a function and all that it calls, without importing dynamo to say so."""
    frames = torch._C._dynamo.eval_frame
    skip = frames._FrameAction.SKIP
    frames.set_code_exec_strategy(code, frames._FrameExecStrategy(skip, skip))


_hide_from_dynamo(OpMode.__torch_dispatch__.__code__)
