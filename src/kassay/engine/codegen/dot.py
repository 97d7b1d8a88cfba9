"""Matrix products, plain and with the scales of the MX formats."""

from collections.abc import Callable, Sequence

from kassay.engine.codegen.arithmetic import IEEE
from kassay.engine.codegen.elementwise import format_of
from kassay.engine.codegen.emit import F32, I32, Vec, bytes_of
from kassay.engine.codegen.lowering import Lowering, lowers
from kassay.engine.codegen.shapes import axis_bits, broadcast, interleaved, transposed
from kassay.engine.codegen.tiles import LANE, LANE_BITS, Bit, Point, Tile, bits_from, counted, mapped, rank_of
from kassay.engine.ir import Op
from kassay.engine.runtime.machine import register_file_bytes
from kassay.errors import KernelError
from kassay.numerics.formats import BFLOAT16, FLOAT16, FloatFormat

_E2M1 = 4


def _multiply(lowering: Lowering, left: Tile, right: Tile, addend: Tile, shape: Sequence[int]) -> Tile:
    """addend + left @ right, a block of the result at a time, which stays in half of the registers."""
    code, scratch, kind = lowering.code, lowering.scratch, addend.kind
    batch_bits, row_bits, column_bits = (rank_of(size) for size in (1, *shape)[-3:])
    inner_bits = left.rank - batch_bits - row_bits
    lane_bits = min(column_bits, LANE_BITS - (bytes_of(kind) == 8))
    budget = rank_of(register_file_bytes() // 2 // (bytes_of(kind) << lane_bits))
    wide_bits = min(column_bits - lane_bits, max(0, budget - 2))
    tall_bits = min(row_bits, budget - wide_bits, 3)
    result = scratch.buffer(kind, addend.rank)
    with scratch.temporary():
        left, right, addend = scratch.computed(left), scratch.stored(right), scratch.straight(addend)
        with (
            code.loop(2**batch_bits) as batch,
            code.loop(2 ** (column_bits - lane_bits - wide_bits)) as block_column,
            code.loop(2 ** (row_bits - tall_bits)) as block_row,
        ):
            matrix = counted(batch, batch_bits)
            rows = _block(block_row, tall_bits, row_bits)
            columns = [
                bits_from(LANE, lane_bits) + bits for bits in _block(block_column, wide_bits, column_bits - lane_bits)
            ]
            here = Point(code, ())
            places = [[here.moved(column + row + matrix) for column in columns] for row in rows]
            # Starting from zero keeps a long product from rounding at the size of what was summed before it.
            sums = [[code.variable(code.constant(kind, 0, 2**lane_bits)) for _ in columns] for _ in rows]
            with code.loop(2**inner_bits) as k:
                inner, now = counted(k, inner_bits), Point(code, ())
                others = [right.at(now.moved(column + inner + matrix)) for column in columns]
                for row, totals in zip(rows, sums, strict=True):
                    factor = left.at(now.moved(inner + row + matrix)).spread(2**lane_bits)
                    for other, total in zip(others, totals, strict=True):
                        total.set(factor.fma(other, total.get()) if factor.is_float else factor * other + total.get())
            for points, totals in zip(places, sums, strict=True):
                for point, total in zip(points, totals, strict=True):
                    result.put(point, addend.at(point) + total.get())
    return result


def _block(counter: Vec, unrolled_bits: int, bits: int) -> list[list[Bit]]:
    upper = counted(counter, bits - unrolled_bits)
    return [counted(counter.code.index(member), unrolled_bits) + upper for member in range(2**unrolled_bits)]


def _float_product(lowering: Lowering, op: Op, left: Tile, right: Tile, addend: Tile) -> Tile:
    arithmetic, format = lowering.arithmetic, format_of(op)
    if addend.kind is not left.kind:
        addend = mapped(lambda value: arithmetic.real(value, format), left.kind, addend)
    total = _multiply(lowering, left, right, addend, op.results[0].type.shape)
    if total.kind is arithmetic.kind(format):
        return total
    return mapped(lambda value: arithmetic.from_real(value, format), arithmetic.kind(format), total)


@lowers("tt.dot")
def _dot(lowering: Lowering, op: Op, left: Tile, right: Tile, addend: Tile) -> Tile:
    if not isinstance(op.results[0].type.element, FloatFormat):
        left, right = (mapped(lambda value: value.to(I32), I32, tile) for tile in (left, right))
        return _multiply(lowering, left, right, addend, op.results[0].type.shape)
    kind, precision = lowering.arithmetic.dot_kind(format_of(op)), op.attributes.get("inputPrecision", IEEE)
    mask = lowering.thread.launch["tf32_mask"].to(I32)

    def operand(tile: Tile, format: FloatFormat) -> Tile:
        if tile.kind is kind and (precision == IEEE or kind is not F32):
            return tile
        return mapped(
            lambda value: lowering.arithmetic.dot_operand(value, format, precision, mask).to(kind), kind, tile
        )

    return _float_product(lowering, op, operand(left, format_of(op, 0)), operand(right, format_of(op, 1)), addend)


@lowers("tt.dot_scaled")
def _dot_scaled(lowering: Lowering, op: Op, left: Tile, right: Tile, addend: Tile, *scales: Tile) -> Tile:
    arithmetic, attributes = lowering.arithmetic, op.attributes
    kind, total_kind = arithmetic.scaled_kind(format_of(op)), arithmetic.dot_kind(format_of(op))
    format = FLOAT16 if any(value.type.element is FLOAT16 for value in op.operands[:2]) else BFLOAT16

    def read(decode: Callable[..., Vec], tile: Tile, *how: object) -> Tile:
        return mapped(lambda value: decode(value, *how).to(kind), kind, tile, cost=6)

    given = iter(zip(scales, op.operands[3:], strict=True))
    factors = []
    for side, (tile, name, prefix) in enumerate(((left, "a", "lhs"), (right, "b", "rhs"))):
        shape, element = list(op.operands[side].type.shape), op.operands[side].type.element
        inner, outer = (len(shape) - 1, len(shape) - 2)[:: 1 - 2 * side]
        if attributes[f"{name}_elem_type"] == _E2M1:
            axis = inner if attributes.get(f"{prefix}_k_pack", True) else outer
            halves = (tile, mapped(lambda byte: byte >> 4, tile.kind, tile))
            low, high = (read(arithmetic.scaled_element, half, element) for half in halves)
            tile = interleaved(low, high, axis_bits(shape, axis).start)
            shape[axis] *= 2
        elif isinstance(element, FloatFormat):
            tile = read(arithmetic.scaled_element, tile, element)
        else:
            raise KernelError.unsupported(op.line, "a six-bit format in dot_scaled")
        if attributes["operandSegmentSizes"][3 + side]:
            scale, value = next(given)
            groups = [*value.type.shape, 1]
            spread = broadcast(
                lowering.scratch.computed(read(arithmetic.scale, scale, value.type.element, format)),
                groups,
                [*value.type.shape, shape[inner] // value.type.shape[-1]],
            )
            if side:
                order = [*range(outer - 1), outer, inner]
                spread = transposed(spread, [shape[axis] for axis in order], order)
            tile = mapped(Vec.__mul__, kind, tile, spread)
        factors.append(tile if kind is total_kind else mapped(lambda value: value.to(total_kind), total_kind, tile))
    return _float_product(lowering, op, factors[0], factors[1], addend)
