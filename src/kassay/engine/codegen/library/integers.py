"""The integer operations of an NVIDIA GPU that libdevice and PTX share."""

from collections.abc import Sequence

from kassay.engine.codegen.emit import I1, I32, I64, INTEGERS, Kind, Vec


def split(whole: Vec, bits: int) -> list[Vec]:
    """Lowest part first."""
    return [(whole >> start).to(INTEGERS[bits]) for start in range(0, whole.bits, bits)]


def join(parts: Sequence[Vec], kind: Kind) -> Vec:
    whole = parts[0].to(kind, signed=False)
    for position, part in enumerate(parts[1:], 1):
        whole |= part.to(kind, signed=False) << (position * part.bits)
    return whole


def _zeros(x: Vec, intrinsic: str) -> Vec:
    zero_is_poison = x.code.constant(I1, 0)
    return x.code.call(f"llvm.{intrinsic}.{x.suffix}", x.kind, x, zero_is_poison, lanes=x.lanes).to(I32)


def leading_zeros(x: Vec) -> Vec:
    return _zeros(x, "ctlz")


def first_set(x: Vec) -> Vec:
    return x.eq(0).select(0, _zeros(x, "cttz") + 1)


def population(x: Vec) -> Vec:
    return x.intrinsic("ctpop").to(I32)


def high_product(x: Vec, y: Vec, *, signed: bool) -> Vec:
    if x.bits < 64:
        return ((x.to(I64, signed=signed) * y.to(I64, signed=signed)) >> x.bits).to(x.kind)
    low = 2**32 - 1
    middle = (x >> 32) * (y & low) + (((x & low) * (y & low)) >> 32)
    high = (x >> 32) * (y >> 32) + (middle >> 32) + (((x & low) * (y >> 32) + (middle & low)) >> 32)
    return high - (x < 0).select(y, 0) - (y < 0).select(x, 0) if signed else high


def shift_right(x: Vec, count: Vec | int, *, signed: bool) -> Vec:
    """Any count beyond the width shifts everything out."""
    count = count if isinstance(count, Vec) else x.like(count)
    within = count.intrinsic("umin", x.bits - 1).to(x.kind)
    return x.binary("ashr", within) if signed else count.below(x.bits).select(x >> within, 0)


def shift_left(x: Vec, count: Vec) -> Vec:
    return count.below(x.bits).select(x << count.to(x.kind), 0)


def product_24(x: Vec, y: Vec, *, signed: bool) -> Vec:
    return shift_right(x << 8, 8, signed=signed) * shift_right(y << 8, 8, signed=signed)


def distance_plus(x: Vec, y: Vec, addend: Vec, *, signed: bool) -> Vec:
    return (x < y if signed else x.below(y)).select(y - x, x - y) + addend


def average(x: Vec, y: Vec, *, signed: bool, up: bool) -> Vec:
    half = shift_right(x ^ y, 1, signed=signed)
    return (x | y) - half if up else (x & y) + half


def permute_bytes(low: Vec, high: Vec, selectors: Vec) -> Vec:
    """Each of four nibbles picks one of eight bytes. Its top bit asks for the byte's sign in every bit."""
    pool, picked = join([low, high], I64), []
    for position in range(4):
        selector = selectors >> (4 * position)
        byte = (pool >> ((selector & 7) * 8).to(I64)).to(INTEGERS[8])
        picked.append((selector & 8).eq(0).select(byte, byte.binary("ashr", 7)))
    return join(picked, I32)
