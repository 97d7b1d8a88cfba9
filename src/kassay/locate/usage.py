"""Run on payloads, and record which ops and constants the torch code and the kernels use."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy
from numpy.typing import NDArray
from torch import Tensor

from kassay.engine.codegen.payloads import Payloads
from kassay.engine.ir import Kernel, Op, Value
from kassay.engine.session import EngineOptions
from kassay.errors import NoPayloadForm
from kassay.frames import calling_lines
from kassay.locate.identities import Usage
from kassay.locate.observing import Observing
from kassay.locate.tapping import is_float
from kassay.numerics.formats import FloatFormat
from kassay.numerics.fpsan.releases import Rules
from kassay.results import SourceLine
from kassay.tracing import ops
from kassay.tracing.modes import Arguments, Keywords, tensors_in
from kassay.tracing.payload_ops import ELEMENTWISE
from kassay.tracing.payload_tensors import LAYOUTS, payloads_of
from kassay.tracing.payloads import PayloadMode, Step

_MEANINGS = {
    "arith.cmpf": "compare",
    "tt.dot_scaled": "dot_scaled",
    **dict.fromkeys(("arith.fptosi", "arith.fptoui"), "to-int"),
    **dict.fromkeys(("arith.sitofp", "arith.uitofp"), "from-int"),
}
_FOREIGN = ("tt.extern_elementwise", "tt.elementwise_inline_asm")
_ATOMIC_EXTREMES = range(6, 10)
_TAKING_CONSTANTS = {*ELEMENTWISE, "pow", "masked_fill", "scalar_tensor", "full", "full_like", "new_full"}
_GOLDEN_RATIO = 0x9E3779B97F4A7C15


class UsageMode(Observing, PayloadMode):
    def __init__(self, rules: Rules) -> None:
        super().__init__(rules)
        self.engine = EngineOptions(arithmetic="fpsan", fpsan=rules)
        self.usage, self._kernels = Usage(), set[Kernel]()

    def tensor_values(self, tensor: Tensor) -> NDArray[numpy.float64]:
        if tensor.dtype not in LAYOUTS:
            return numpy.zeros(tensor.shape)
        payloads = payloads_of(tensor.detach(), self.algebra)
        return self.tile_values(payloads.view(f"i{payloads.itemsize}").astype(numpy.int64)).reshape(tensor.shape)

    def tile_values(self, words: NDArray[numpy.int64]) -> NDArray[numpy.float64]:
        """Payloads are scattered over the floats, since near ones have nothing in common. 0 and 1 stay simple."""
        mixed = (numpy.abs(words).view(numpy.uint64) * numpy.uint64(_GOLDEN_RATIO)) >> numpy.uint64(8)
        scattered = (mixed | numpy.uint64(0x3F << 56)).view(numpy.float64)
        return numpy.where(numpy.abs(words) > 1, numpy.sign(words) * scattered, words)

    def handle(self, op: ops.Op, args: Arguments, kwargs: Keywords) -> Any:
        try:
            return super().handle(op, args, kwargs)
        except NoPayloadForm as error:  # The user's code may catch it.
            self.usage.formless.setdefault(error.op, _calling_line())
            raise

    def evaluate(self, step: Step) -> Any:
        result = step.run()
        sizes = [[x.itemsize for x in tensors_in(each) if x.is_floating_point()] for each in (result, step.args)]
        computes = step.meaning not in ("move", "constant", "compare", "item", "to-int", "from-int")
        narrows = all(sizes) and min(sizes[0]) < max(*sizes[1], 4 * computes)
        converts = step.op.name in ELEMENTWISE and any(not x.is_floating_point() for x in tensors_in(step.args))
        if sizes[1] or step.meaning == "from-int" or computes:
            for name in {step.meaning, *["narrow"] * narrows, *["from-int"] * converts} - self.usage.ops.keys():
                self.usage.ops[name] = _calling_line()
        if sizes[0] and step.op.name in _TAKING_CONSTANTS:
            for number in {_single(x) for x in step.args if isinstance(x, int | float)} - self.usage.constants.keys():
                self.usage.constants[number] = _calling_line()
        return result

    def rewrite_launch(self, kernel: Kernel, arguments: Sequence[Any]) -> tuple[Kernel, Sequence[Any]]:
        usage = self.usage
        if kernel not in self._kernels:
            self._kernels.add(kernel)
            _read_kernel(kernel, Payloads(self.algebra.rules), usage)
        for parameter, value in zip(kernel.body.arguments, arguments, strict=True):
            if isinstance(parameter.type.element, FloatFormat):
                _note_constant(value, _first_use(kernel, parameter), usage)
            elif any(_converted(op) is parameter for op in kernel.body.walk()):
                usage.integers.add(value)
        return kernel, arguments


def _read_kernel(kernel: Kernel, arithmetic: Payloads, usage: Usage) -> None:
    for op in kernel.body.walk():
        if not any(map(is_float, (*op.operands, *op.results))):
            is_extreme = op.attributes.get("atomic_rmw_op") in _ATOMIC_EXTREMES
            if is_extreme and (source := op.operands[1].producer) and any(map(is_float, source.operands)):
                usage.ops.setdefault("atomic max or min", op.line)
        elif op.name == "arith.constant":
            _note_constant(op.attributes["value"], _first_use(kernel, op.results[0]), usage)
        elif _converted(op) in kernel.body.arguments:
            continue
        elif meanings := list(_meanings(op, arithmetic)):
            usage.ops.update({meaning: op.line for meaning in meanings if meaning not in usage.ops})
        elif op.name in (*_FOREIGN, "tt.clampf"):
            text = " ".join(op.attributes.get("asm_string", "").split())[:60]
            usage.formless.setdefault(
                f"The assembly {text!r}" if text else op.attributes.get("symbol", "clamp"), op.line
            )


def _note_constant(number: float, use: SourceLine | None, usage: Usage) -> None:
    if use is not None:
        usage.constants.setdefault(_single(number), use)


def _meanings(op: Op, arithmetic: Payloads) -> Iterator[str]:
    if meaning := arithmetic.names.get(op.name) or _MEANINGS.get(op.name):
        yield meaning
    elif op.name in _FOREIGN and arithmetic.stand_ins(op):
        yield arithmetic.alias(op) or op.attributes.get("symbol", "assembly")
    elif "symbol" in op.attributes and op.attributes["pure"] and not any(map(is_float, op.results)):
        yield "to-int"
    elif op.name in ("arith.bitcast", "tt.bitcast"):
        yield "bitcast"
    elif op.name in ("arith.truncf", "tt.fp_to_fp"):
        yield from ["narrow"] * (op.results[0].type.element.bits < op.operands[0].type.element.bits)
    elif op.name in ("tt.reduce", "tt.scan"):
        yield from ["combiner"] * (sum(inner.name in arithmetic.names for inner in op.regions[0].walk()) > 1)


def _converted(op: Op) -> Value | None:
    """The integer that an op makes a float of, before any splat."""
    if _MEANINGS.get(op.name) != "from-int":
        return None
    source = op.operands[0].producer
    return source.operands[0] if source and source.name == "tt.splat" else op.operands[0]


def _first_use(kernel: Kernel, value: Value) -> SourceLine | None:
    """Folding leaves a constant with no line of its own. Starting a loop, as -inf does a maximum, is no use."""
    return next((op.line for op in kernel.body.walk() if value in op.operands and not op.regions), None)


def _single(number: float) -> float:
    with numpy.errstate(over="ignore"):
        return float(numpy.float32(number))


def _calling_line() -> SourceLine | None:
    return next(iter(calling_lines()), None)
