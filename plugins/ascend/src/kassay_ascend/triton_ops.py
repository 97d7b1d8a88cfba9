"""The ops that triton-ascend adds to TTIR, spelled with those that the engine has."""

from collections.abc import Callable, Iterator
from functools import partial, reduce
from typing import Any

from kassay.plugin.frontend import BOOL, INDEX, Builder, ir, unsupported
from kassay_ascend.triton_descriptors import DESCRIPTOR_RULES

_DYNAMIC = -(2**63)
_TF32, _HF32 = 0, 3
_ADD, _MAX, _MIN, _UNSIGNED_MAX, _UNSIGNED_MIN = 4, 6, 7, 8, 9
_ACQUIRE_RELEASE = 4
_EQUAL, _LESS, _ORDERED, _UNORDERED_OR_GREATER = 1, 4, 7, 9
_LIBRARY = {
    **{name + end: f"{name}f" for name in ("log1p", "tan", "atan", "tanh", "pow", "round") for end in ("f", "Dh")},
    **dict.fromkeys(("ilogbf", "ilogbDh"), "logbf"),
    "isinf": "isinff",
    "isnan": "isnanf",
}
"""The function of CUDA's libdevice that computes what each of Ascend's does."""


def spelled_out(kernel: ir.Kernel) -> ir.Kernel:
    """A kernel with `sync_block_all` gets one more argument, which must point to an int32 zero."""
    return _Speller(kernel).build()


class _Speller(Builder):
    def __init__(self, kernel: ir.Kernel) -> None:
        super().__init__(kernel, _RULES)
        hints = (op for op in kernel.body.walk() if op.name == "tt.annotation")
        self.saturated = {op.operands[0] for op in hints if op.attributes.get("overflow_mode") == "saturate"}
        self.arrivals: ir.Value | None = None

    def compare_floats(self, first: ir.Value, predicate: int, second: ir.Value) -> ir.Value:
        return self.emit("arith.cmpf", [first, second], ir.Type(BOOL, first.type.shape), predicate=predicate)

    def clamped(self, value: ir.Value, low: int, high: int) -> ir.Value:
        return self.apply("arith.minsi", self.apply("arith.maxsi", value, low), high)

    def index(self, value: ir.Value | int) -> ir.Value:
        """In 32 bits. One that does not fit stays outside any tile."""
        if isinstance(value, int):
            return self.constant(value, ir.Type(INDEX))
        if (maker := value.producer) is not None and maker.name == "arith.extsi":
            value = maker.operands[0]
        return self.resized(self.clamped(value, -1, 2**30) if value.type.element.bits > 32 else value, INDEX)


def _known(value: ir.Value | int) -> int | None:
    if isinstance(value, int):
        return value
    if (maker := value.producer) is not None and maker.name == "arith.extsi":
        return _known(maker.operands[0])
    return maker.attributes["value"] if maker is not None and maker.name == "arith.constant" else None


def _axes(op: ir.Op, given: tuple[ir.Value, ...]) -> Iterator[tuple[int, ir.Value | int, int, int]]:
    """Each axis of a slice, with its offset, size and stride. An attribute holds those that were folded."""
    rest = iter(given)
    offsets, sizes, strides = (
        [next(rest) if each == _DYNAMIC else each for each in op.attributes[f"static_{name}"]]
        for name in ("offsets", "sizes", "strides")
    )
    for axis, (offset, size, stride) in enumerate(zip(offsets, map(_known, sizes), map(_known, strides), strict=True)):
        if size is None or stride is None:
            raise unsupported(op.line, "a slice whose size or stride is not a constant")
        yield axis, offset, size, stride


def _extract_slice(into: _Speller, op: ir.Op, tile: ir.Value, *given: ir.Value) -> ir.Value:
    for axis, offset, size, stride in _axes(op, given):
        if (_known(offset), size, stride) != (0, tile.type.shape[axis], 1):
            steps = into.count_to(size) if stride == 1 else into.apply("arith.muli", into.count_to(size), stride)
            tile = into.take(tile, axis, into.apply("arith.addi", steps, into.index(offset)))
    return tile


def _insert_slice(into: _Speller, op: ir.Op, part: ir.Value, tile: ir.Value, *given: ir.Value) -> ir.Value:
    shape, masks, axes = tile.type.shape, [], list(_axes(op, given))
    if tuple(size for _, _, size, _ in axes) != part.type.shape or not all(stride for *_, stride in axes):
        raise unsupported(op.line, f"insert_slice with a stride of 0, or with sizes other than {part.type.shape}")
    for axis, offset, size, stride in axes:
        if (_known(offset), size, stride) == (0, shape[axis], 1):
            continue
        places, first = into.count_to(shape[axis]), into.index(offset)
        # Fetching both ends from the places themselves is what checks that the slice fits.
        first, last = (
            into.reshaped(into.take(places, 0, into.spread(end, (1,))), ())
            for end in (first, into.apply("arith.addi", first, (size - 1) * stride))
        )
        inside = into.apply("arith.andi", into.compare(places, ">=", first), into.compare(places, "<=", last))
        steps = into.apply("arith.subi", places, first)
        if stride > 1:
            inside = into.apply("arith.andi", inside, into.compare(into.apply("arith.remsi", steps, stride), "==", 0))
            steps = into.apply("arith.divsi", steps, stride)
        if size > 1:
            part = into.take(part, axis, into.clamped(steps, 0, size - 1))
        masks.append(into.spread(inside, shape, axis))
    if part.type.shape != shape:
        part = into.emit("tt.broadcast", [part], tile.type)
    return into.select(reduce(partial(into.apply, "arith.andi"), masks), part, tile) if masks else part


def _get_element(into: _Speller, op: ir.Op, tile: ir.Value, *indices: ir.Value) -> ir.Value:
    for axis, index in enumerate(indices):
        tile = into.take(tile, axis, into.spread(into.index(index), (1,)))
    return into.reshaped(tile, ())


def _flip(into: _Speller, op: ir.Op, tile: ir.Value) -> ir.Value:
    places = into.count_to(size := tile.type.shape[op.attributes["dim"]])
    return into.take(tile, op.attributes["dim"], into.apply("arith.subi", into.constant(size - 1, places.type), places))


def _sort(into: _Speller, op: ir.Op, tile: ir.Value) -> ir.Value:
    """A bitonic network whose comparisons all point one way, so any length works. NaN is the largest, as in torch."""
    axis, shape = op.attributes["dim"], tile.type.shape
    places = into.count_to(shape[axis])
    for stage in range((shape[axis] - 1).bit_length()):
        for flipped in (2 ** (stage + 1) - 1, *(2**bit for bit in reversed(range(stage)))):
            partners = into.apply("arith.xori", places, flipped)
            partners = into.select(into.compare(partners, "<", shape[axis]), partners, places)
            wants_less = into.compare(places, ">" if op.attributes["descending"] else "<", partners)
            other, wants_less = into.take(tile, axis, partners), into.spread(wants_less, shape, axis)
            low, high = into.select(wants_less, tile, other), into.select(wants_less, other, tile)
            if isinstance(tile.type.element, ir.Integer):
                swaps = into.compare(low, ">", high)
            else:
                exceeds = into.compare_floats(low, _UNORDERED_OR_GREATER, high)
                swaps = into.apply("arith.andi", exceeds, into.compare_floats(high, _ORDERED, high))
            tile = into.select(swaps, other, tile)
    return tile


def _modulo(into: _Speller, op: ir.Op, dividend: ir.Value, divisor: ir.Value) -> ir.Value:
    """With the divisor's sign, as in Triton 3.2 and torch."""
    rest, zero = into.apply("arith.remf", dividend, divisor), into.constant(0, dividend.type)
    differ = into.apply("arith.xori", *(into.compare_floats(each, _LESS, zero) for each in (rest, divisor)))
    moved = into.select(differ, into.apply("arith.addf", rest, divisor), rest)
    return into.select(into.compare_floats(rest, _EQUAL, zero), rest, moved)


def _library_call(into: _Speller, op: ir.Op, x: ir.Value, *others: ir.Value) -> ir.Value | None:
    name = "tanhf" if op.name == "math.tanh" else op.attributes["symbol"].removeprefix("__hmf_")
    if name in _LIBRARY:
        symbol = f"__nv_{_LIBRARY[name]}"
        return into.emit("tt.extern_elementwise", [x, *others], op.results[0].type, symbol=symbol, pure=True)
    match name.removesuffix("Dh").removesuffix("f"):
        case "recip":
            return into.apply("arith.divf", into.constant(1, x.type), x)
        case "relu":
            return into.apply("arith.maximumf", x, 0)
        case "ldexp":
            return into.apply("arith.mulf", x, into.apply("math.exp2", others[0]))
    into.copy(op)
    return None


def _narrow(into: _Speller, op: ir.Op, value: ir.Value) -> ir.Value | None:
    """A cast to a narrow integer, which a hint can make saturate."""
    target = op.results[0].type.element
    if op.results[0] not in into.saturated or (op.name != "arith.trunci" and target.bits >= 32):
        into.copy(op)
        return None
    if op.name != "arith.trunci":
        value = into.convert("arith.fptosi", value, INDEX)
    low = 0 if op.name == "arith.fptoui" else -(2 ** (target.bits - 1))
    return into.convert("arith.trunci", into.clamped(value, low, low + 2**target.bits - 1), target)


def _hint(into: _Speller, op: ir.Op, *tiles: ir.Value) -> None:
    if "bitwise_mask" in op.attributes:  # The one other hint that changes a result.
        raise unsupported(op.line, "the hint bitwise_mask")


def _dot(into: _Speller, op: ir.Op, *operands: ir.Value) -> None:
    attributes = into.copy(op).attributes
    if attributes.get("inputPrecision") == _HF32:
        attributes["inputPrecision"] = _TF32


def _dot_scaled(into: _Speller, op: ir.Op, *operands: ir.Value) -> None:
    raise unsupported(op.line, "Ascend's dot_scaled")


def _atomic(into: _Speller, op: ir.Op, pointers: ir.Value, value: ir.Value, mask: ir.Value) -> ir.Value | None:
    """The bits of floats are ordered as signed integers are if they are positive, and against unsigned ones if not."""
    operation = op.attributes["atomic_rmw_op"]
    if operation not in (_MAX, _MIN) or isinstance(value.type.element, ir.Integer):
        into.copy(op)
        return None
    integer = ir.Integer(value.type.element.bits)
    bits, pointers = (
        into.convert("tt.bitcast", value, integer),
        into.convert("tt.bitcast", pointers, ir.Pointer(integer)),
    )
    signs, olds = [into.compare(bits, symbol, 0) for symbol in (">=", "<")], []
    for sign, each in zip(signs, (operation, _UNSIGNED_MIN if operation == _MAX else _UNSIGNED_MAX), strict=True):
        operands = [pointers, bits, into.apply("arith.andi", mask, sign)]
        olds.append(into.emit(op.name, operands, bits.type, **op.attributes | {"atomic_rmw_op": each}))
    return into.convert("tt.bitcast", into.select(signs[0], *olds), value.type.element)


def _synchronise(into: _Speller, op: ir.Op, *operands: ir.Value) -> None:
    """Signals between a program's cube and vector parts need no code: the engine runs its ops in order."""
    if (name := op.attributes["op_name"]) == "sync_block_all":
        _barrier(into)
    elif name not in ("sync_block_set", "sync_block_wait"):
        raise unsupported(op.line, name)


def _barrier(into: _Speller) -> None:
    """Count the programs that arrive, and wait until the count reaches the next multiple of them all."""
    if into.arrivals is None:
        into.arrivals = into.add_argument()
        into.arrivals.type, into.arrivals.name = ir.Type(ir.Pointer(INDEX)), "the barrier"
    arrivals, count = into.arrivals, ir.Type(INDEX)

    def add(number: int) -> ir.Value:
        operands = [arrivals, into.constant(number, count)]
        return into.emit("tt.atomic_rmw", operands, count, atomic_rmw_op=_ADD, sem=_ACQUIRE_RELEASE)

    sizes = [into.emit("tt.get_num_programs", [], count, axis=axis) for axis in range(3)]
    programs = reduce(partial(into.apply, "arith.muli"), sizes)
    goal = into.apply("arith.muli", into.apply("arith.addi", into.apply("arith.divsi", add(1), programs), 1), programs)
    test = into.block([ir.Value(count)], lambda goal: [into.compare(add(0), "<", goal), goal])
    into.emit("scf.while", [goal], count, test, into.block([ir.Value(count)], lambda goal: [goal]))


_RULES: dict[str, Callable[..., Any]] = {
    "arith.index_cast": lambda into, op, value: into.resized(value, op.results[0].type.element),
    "tensor.extract_slice": _extract_slice,
    "tensor.insert_slice": _insert_slice,
    "tensor.extract": _get_element,
    "tt.flip": _flip,
    "tt.sort": _sort,
    "tt.mod": _modulo,
    **dict.fromkeys(("math.tanh", "tt.extern_elementwise"), _library_call),
    **dict.fromkeys(("arith.trunci", "arith.fptosi", "arith.fptoui"), _narrow),
    "tt.annotation": _hint,
    "tt.dot": _dot,
    "tt.dot_scaled": _dot_scaled,
    "tt.atomic_rmw": _atomic,
    "tt.custom": _synchronise,
    **DESCRIPTOR_RULES,
}
