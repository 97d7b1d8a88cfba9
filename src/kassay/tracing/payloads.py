"""Torch code run on FpSan's payloads, so that it can be compared with a kernel bit for bit."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any

import torch
from torch import Tensor
from torch._decomp import decomposition_table

from kassay.errors import NoPayloadForm
from kassay.numerics.fpsan.algebra import Word
from kassay.numerics.fpsan.arrays import ArrayAlgebra, signed
from kassay.numerics.fpsan.releases import Rules
from kassay.tracing import payload_ops as kinds
from kassay.tracing.modes import Arguments, Keywords, OpMode, map_tensors, tensors_in, untraced
from kassay.tracing.ops import CASTS, Op, Route
from kassay.tracing.payload_decompositions import DECOMPOSITIONS, each_in_turn, through_a_copy
from kassay.tracing.payload_tensors import INTEGERS, LAYOUTS, payloads_of, words_of, write_payloads

_MOST_REENTRIES = 3
"""A decomposition that keeps coming back to its own op has no basic ops to end in."""


@dataclass(frozen=True, slots=True)
class Step:
    """One basic op. Its operands and results are ordinary tensors, which hold patterns."""

    op: Op
    args: Arguments
    kwargs: Keywords
    meaning: str
    """An op of the algebra or a libdevice symbol; or else dot, move, constant, compare, item, to-int or from-int."""
    run: Callable[[], Any]


class PayloadMode(OpMode):
    """Ops on 16-bit floats compute in float32, as torch's do. Subclasses see each basic op in `evaluate`."""

    def __init__(self, rules: Rules) -> None:
        super().__init__()
        self.algebra = ArrayAlgebra(rules)
        self._enclosing: list[Op] = []

    def evaluate(self, step: Step) -> Any:
        return step.run()

    def handle(self, op: Op, args: Arguments, kwargs: Keywords) -> Any:
        operands, natively = tensors_in((*args, *kwargs.values())), partial(op.overload, *args, **kwargs)
        if op.name == "native_dropout" and args[2] is not False and args[1] < 1:
            mask = natively()[1]
            with self._inside(op):
                return args[0] * mask * (1 / (1 - args[1])), mask
        if op.route in (Route.LAYOUT, Route.ALLOCATE, Route.NATIVE) or any(tensor.is_meta for tensor in operands):
            return natively()
        if op.route is Route.COLLECTIVE and torch.distributed.get_world_size() == 1:
            return natively()
        if op.overload.namespace == "prims" and hasattr(op.overload, "impl_aten"):
            with self._inside(op):
                return op.overload.impl_aten(*args, **kwargs)
        if not operands or op.name in kinds.CONSTANT:
            return self.evaluate(Step(op, args, kwargs, "constant", natively))
        if not any(map(_is_inexact, operands)) and op.name not in CASTS:
            result = natively()
            if not any(map(_is_inexact, tensors_in(result))):
                return result
        if op.route is not Route.COMPUTE or any(tensor.layout is not torch.strided for tensor in operands):
            raise self._no_form(op)
        if meaning := _meaning_if_left_alone(op, args, kwargs):
            return self.evaluate(Step(op, args, kwargs, meaning, partial(self._move, op, args, kwargs)))
        if any(_is_inexact(tensor) and tensor.dtype not in LAYOUTS for tensor in operands):
            raise self._no_form(op)
        return self._compute(op, args, kwargs)

    def _compute(self, op: Op, args: Arguments, kwargs: Keywords) -> Any:
        own = DECOMPOSITIONS.get(op.name)
        is_foreach = "_foreach_" in op.overload.name()
        if is_foreach or ((op.in_place or op.outs) and not op.makes_results):
            if len(op.in_place) > 1 or not hasattr(torch.ops.aten, op.name + "_" * bool(is_foreach and op.in_place)):
                raise self._no_form(op)
            own = partial(each_in_turn if is_foreach else through_a_copy, op)
        if (result := self._decomposed(own, op, args, kwargs)) is not NotImplemented:
            return result
        if op.name in kinds.ELEMENTWISE or op.name in kinds.LIBDEVICE:
            # Torch's own run settles the dtype, the strides and the errors.
            result = op.overload(*args, **kwargs)
            if result.dtype not in LAYOUTS:
                raise self._no_form(op)
            symbol = f"__nv_{kinds.LIBDEVICE.get(op.name)}{'f' * (result.dtype is not torch.float64)}"
            meaning = kinds.ELEMENTWISE.get(op.name, symbol)
            return self.evaluate(Step(op, args, kwargs, meaning, partial(self._elementwise, meaning, args[:2], result)))
        if (
            op.name in kinds.ON_INTEGERS
            and kwargs.get("alpha", 1) == 1
            and "mean" not in [x for x in args if type(x) is str]
        ):
            run = partial(self._on_integers, op, args, kwargs)
            return self.evaluate(Step(op, args, kwargs, kinds.ON_INTEGERS[op.name], run))
        torchs = None if any(word in op.name for word in kinds.SAMPLING) else decomposition_table.get(op.overload)
        if (result := self._decomposed(torchs, op, args, kwargs)) is NotImplemented:
            raise self._no_form(op)
        return result

    def _decomposed(self, function: Callable[..., Any] | None, op: Op, args: Arguments, kwargs: Keywords) -> Any:
        if function is None or self._enclosing.count(op) > _MOST_REENTRIES:
            return NotImplemented
        with self._inside(op):
            return function(*args, **kwargs)

    @contextmanager
    def _inside(self, op: Op) -> Iterator[None]:
        self._enclosing.append(op)
        try:
            with torch._C.DisableTorchFunction(), self:
                yield
        finally:
            self._enclosing.pop()

    def _no_form(self, op: Op) -> NoPayloadForm:
        """It is named as the user's code knows it."""
        return NoPayloadForm(next(iter(self._enclosing), op).name)

    def _payloads(self, operand: Any, dtype: torch.dtype) -> Word:
        """At the width that ops of this dtype compute in. A number or an integer is first made a float of it."""
        computing = torch.float64 if dtype is torch.float64 else torch.float32
        if not (isinstance(operand, Tensor) and operand.is_floating_point()):
            with untraced():
                operand = torch.as_tensor(operand, dtype=computing)
        return self.algebra.cast(payloads_of(operand, self.algebra), 8 * computing.itemsize)

    def _elementwise(self, meaning: str, operands: Arguments, result: Tensor) -> Tensor:
        words = [self._payloads(operand, result.dtype) for operand in operands]
        function = self.algebra.ops.get(meaning)
        made = function(*words) if function else self.algebra.opaque(meaning, words, self.algebra.width(words[0]))
        return write_payloads(result, made, self.algebra)

    def _on_integers(self, op: Op, args: Arguments, kwargs: Keywords) -> Any:
        first, dtype = args[0], kwargs.get("dtype") or args[0].dtype
        if dtype not in LAYOUTS:
            raise self._no_form(op)

        def integers(tensor: Tensor) -> Tensor:
            if tensor is not first and not tensor.is_floating_point():
                return tensor.cpu()
            return torch.from_numpy(signed(self._payloads(tensor, dtype))).reshape(tensor.shape)

        with untraced():
            try:
                made = op.overload(*map_tensors(integers, args), **{k: v for k, v in kwargs.items() if k != "dtype"})
            except NotImplementedError:
                raise self._no_form(op) from None
            values, *indices = tensors_in(made)
            words = self.algebra.resize(words_of(values), 64 if dtype is torch.float64 else 32)
            result = write_payloads(torch.empty_like(values, dtype=dtype, device=first.device), words, self.algebra)
            return (result, *(each.to(first.device) for each in indices)) if indices else result

    def _move(self, op: Op, args: Arguments, kwargs: Keywords) -> Any:
        """Run an op as it is, after making the casts that it would have made."""
        floats = [tensor for tensor in tensors_in(args) if tensor.dtype in LAYOUTS]
        dtype = kwargs.get("dtype") or tensors_in(args)[0].dtype
        if op.name in kinds.PROMOTING and floats:
            ranked = [tensor for tensor in floats if tensor.dim()] or floats
            dtype = reduce(torch.promote_types, {tensor.dtype for tensor in ranked})

        def cast(tensor: Tensor) -> Tensor:
            if tensor.dtype is dtype or tensor.dtype not in LAYOUTS or dtype not in LAYOUTS:
                return tensor
            with untraced():
                result = torch.empty_like(tensor, dtype=dtype)
            return write_payloads(result, payloads_of(tensor, self.algebra), self.algebra)

        args = map_tensors(cast, args)
        if op.name in kinds.FILLING and len(floats) == 2 and not op.outs:
            with untraced():
                bits = map_tensors(lambda x: x.view(INTEGERS[dtype.itemsize]) if x.dtype is dtype else x, args)
                result = op.overload(*bits, **kwargs)
                return args[0] if op.in_place else result.view(dtype)
        return op.overload(*args, **kwargs)


def _is_inexact(tensor: Tensor) -> bool:
    return tensor.is_floating_point() or tensor.is_complex()


def _meaning_if_left_alone(op: Op, args: Arguments, kwargs: Keywords) -> str | None:
    """None if it computes."""
    if "_foreach_" in op.overload.name():
        return None
    if op.name in CASTS:
        source, target = (args[1], args[0].dtype) if op.name == "copy" else (args[0], kwargs.get("dtype"))
        if isinstance(source, Tensor) and source.is_floating_point() != (target or source.dtype).is_floating_point:
            return "to-int" if source.is_floating_point() else "from-int"
    accumulates = "reduce" in kwargs or ("index_put" in op.name and len(args) > 3 and args[3])
    if (op.name in kinds.MOVING and not accumulates) or torch.Tag.view_copy in op.overload.tags:
        return "move"
    return kinds.ORDINARY.get(op.name)
