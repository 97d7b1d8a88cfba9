"""Count what torch ops move and compute, as if each were one kernel that touches its operands once."""

from typing import Any

import torch
from torch import Tensor
from torch.utils import flop_counter

from kassay.judge.arguments import is_plain
from kassay.judge.outputs import dtype_name
from kassay.pretend import streams
from kassay.timing.figures import Work
from kassay.timing.footprint import Footprint
from kassay.tracing.modes import Arguments, Keywords, OpMode, tensors_in, untraced
from kassay.tracing.ops import Op, Route

_GATHERS = {"index", "_unsafe_index", "index_select", "gather", "embedding", "take"}
_SCATTERS = {"index_put", "_index_put_impl", "index_copy", "index_add", "scatter", "scatter_add", "scatter_reduce"}
_IGNORING_FIRST = {"copy", "fill", "zero", "normal", "uniform"}
_WAITING = {"_local_scalar_dense", "nonzero", "equal"}
_MOVING = {"_to_copy", "clone", "cat", "stack", "flip", "roll", "repeat", "constant_pad_nd", "_local_scalar_dense"}


class TorchCounter(OpMode):
    def __init__(self, work: Work, footprint: Footprint) -> None:
        super().__init__()
        self._work, self._footprint = work, footprint

    def handle(self, op: Op, args: Arguments, kwargs: Keywords) -> Any:
        result = op.overload(*args, **kwargs)
        if op.route not in (Route.LAYOUT, Route.ALLOCATE) and op.name != "barrier":
            with untraced():
                self._count(op, args, kwargs, result)
            streams.note_work()
        if op.name in _WAITING:
            streams.wait_for_stream()
        return result

    def _count(self, op: Op, args: Arguments, kwargs: Keywords, result: Any) -> None:
        work, footprint = self._work, self._footprint
        read = _plain((*args, *(value for key, value in kwargs.items() if key not in op.outs)))
        if "c10d" in op.overload.namespace:
            work.collective_bytes += sum(map(distinct_bytes, read))
            for tensor in read:
                footprint.mark_view(tensor, written=False)
            return
        made = _plain(result) or _plain([args[position] for position in op.in_place])
        work.torch_ops += 1
        only_moves = op.name in _IGNORING_FIRST or op.name.endswith("_like") or op.name.startswith("new_")
        if only_moves:
            read = read[1:]
        if op.name in _GATHERS and read:
            work.loaded_bytes += (size := sum(map(distinct_bytes, made)))
            footprint.mark_some(read.pop(0), size, written=False)
        elif op.name in _SCATTERS and op.in_place and read:
            work.stored_bytes += (size := read[-1].numel() * read[0].element_size())
            footprint.mark_some(read.pop(0), size, written=True)
            made = []
        elif not (only_moves or op.name in _MOVING):
            self._count_arithmetic(op, args, kwargs, result, [*read, *made] if read else [])
        for tensors, written in ((read, False), (made, True)):
            for tensor in tensors:
                footprint.mark_view(tensor, written=written)
        work.loaded_bytes += sum(map(distinct_bytes, {id(tensor): tensor for tensor in read}.values()))
        work.stored_bytes += sum(map(distinct_bytes, made))

    def _count_arithmetic(self, op: Op, args: Arguments, kwargs: Keywords, result: Any, tensors: list[Tensor]) -> None:
        work = self._work
        if (formula := flop_counter.flop_registry.get(op.overload.overloadpacket)) is not None:
            count = formula(*args, **kwargs, out_val=result)
        elif op.name == "_scaled_dot_product_flash_attention_for_cpu":
            count = 2 * args[0].shape[:-1].numel() * args[1].shape[-2] * (args[1].shape[-1] + args[2].shape[-1])
        elif op.overload is torch.ops.aten._int_mm.default:
            count = 2 * result.numel() * args[0].shape[-1]
        else:
            work.vector_operations += max((each.numel() for each in tensors if each.is_floating_point()), default=0)
            return
        name = dtype_name(args[1].dtype).partition("_")[0]
        work.matrix_operations[name] = work.matrix_operations.get(name, 0) + count


def distinct_bytes(tensor: Tensor) -> int:
    """Without the repeats of a broadcast."""
    count = torch.Size(size for size, stride in zip(tensor.shape, tensor.stride(), strict=True) if stride or not size)
    return count.numel() * tensor.element_size()


def _plain(value: object) -> list[Tensor]:
    return [tensor for tensor in tensors_in(value) if is_plain(tensor)]
