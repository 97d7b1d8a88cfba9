"""What the tracing modes need to know about a torch op, read once from its schema."""

from dataclasses import dataclass
from enum import Enum, auto
from functools import cache

import torch
from torch._ops import OpOverload


class Route(Enum):
    COMPUTE = auto()
    """Makes values from its operands."""
    LAYOUT = auto()
    """Makes a view or reads metadata, so it touches no value."""
    ALLOCATE = auto()
    """Gives memory that nothing has written."""
    NATIVE = auto()
    """Runs in the declared dtype: it draws random numbers, steps through the format, or sends to one rank."""
    COMPOSITE = auto()
    """Is written in other ops. A mode meets these only where autograd is off, as in inference mode."""
    CUSTOM = auto()
    """Was registered by the user or a library."""
    COLLECTIVE = auto()


@dataclass(frozen=True, eq=False)
class Op:
    overload: OpOverload
    name: str
    """Without the overload, and the same for the in-place and `_foreach` forms: `add` for `aten::add_.Tensor`."""
    route: Route
    in_place: tuple[int, ...]
    """The positions of the arguments that it reads and writes."""
    outs: tuple[str, ...]
    """The keywords of the arguments that it only writes, after resizing them."""
    takes_dtype: bool
    makes_results: bool
    """Whether it returns anything but its own arguments."""


CASTS = ("_to_copy", "copy")
_ALLOCATING = {
    "empty", "empty_like", "empty_permuted", "empty_strided", "new_empty", "new_empty_strided", "resize", "resize_as"
}  # fmt: skip
_UNDECLARED_LAYOUT = {
    "_unsafe_view", "unsafe_split", "unsafe_split_with_sizes", "is_same_size", "is_set_to", "is_pinned",
    "record_stream", "_has_same_storage_numel",
}  # fmt: skip
_UNDECLARED_WRITES = {"native_batch_norm": (3, 4), "cudnn_batch_norm": (3, 4)}
_TORCHS_OWN = {"aten", "prim", "prims", "profiler", "quantized"}


@cache
def describe(overload: OpOverload) -> Op:
    arguments = overload._schema.arguments
    name = overload._schema.name.partition("::")[2].removeprefix("_foreach_")
    name = name if name.endswith("__") else name.removesuffix("_")
    written = [(i, argument) for i, argument in enumerate(arguments) if argument.alias_info and argument.is_write]
    return Op(
        overload=overload,
        name=name,
        route=_route(overload, name),
        in_place=_UNDECLARED_WRITES.get(name, tuple(i for i, argument in written if not argument.kwarg_only)),
        outs=tuple(argument.name for _, argument in written if argument.kwarg_only),
        takes_dtype=any(argument.name == "dtype" and argument.kwarg_only for argument in arguments),
        makes_results=any(result.alias_info is None for result in overload._schema.returns),
    )


def _route(overload: OpOverload, name: str) -> Route:
    if overload.namespace == "prim" or overload.namespace == "profiler" or name.startswith("sym_"):
        return Route.LAYOUT
    if torch._C._dispatch_has_kernel_for_dispatch_key(overload.name(), "CompositeImplicitAutograd"):
        return Route.COMPOSITE
    if "c10d" in overload.namespace:
        # To carry shadows we must wait for the transfer, and two ranks that both wait to send would hang.
        return Route.NATIVE if "send" in name or "recv" in name else Route.COLLECTIVE
    if overload.namespace not in _TORCHS_OWN:
        return Route.CUSTOM
    if name in _ALLOCATING:
        return Route.ALLOCATE
    if overload.is_view or torch.Tag.inplace_view in overload.tags or name in _UNDECLARED_LAYOUT:
        return Route.LAYOUT
    # Attention and recurrent ops are tagged as random for the sake of their dropout, which is nearly always off.
    has_dropout = any("dropout" in argument.name for argument in overload._schema.arguments)
    if name == "nextafter" or (torch.Tag.nondeterministic_seeded in overload.tags and not has_dropout):
        return Route.NATIVE
    return Route.COMPUTE
