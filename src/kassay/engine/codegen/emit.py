"""A thin layer over `llvmlite.ir`, so that code which emits a loop or a formula reads like that loop or formula."""

import struct
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any

from llvmlite import ir

Kind = Any
"""The LLVM type of one lane: one of the constants below."""
I1, I8, I16, I32, I64 = (ir.IntType(bits) for bits in (1, 8, 16, 32, 64))
F16, F32, F64, PTR = ir.HalfType(), ir.FloatType(), ir.DoubleType(), ir.PointerType()
_VOID = ir.VoidType()
INTEGERS = {1: I1, 8: I8, 16: I16, 32: I32, 64: I64}
_NAMES = {I1: "i1", I8: "i8", I16: "i16", I32: "i32", I64: "i64", F16: "f16", F32: "f32", F64: "f64", PTR: "p0"}
_BITS = {kind: int(name[1:]) or 64 for kind, name in _NAMES.items()}


def bits_of(kind: Kind) -> int:
    return _BITS[kind]


def bytes_of(kind: Kind) -> int:
    return max(1, _BITS[kind] // 8)


@cache
def vector_type(kind: Kind, lanes: int) -> Any:
    return kind if lanes == 1 else ir.VectorType(kind, lanes)


def _literal(kind: Kind, number: float) -> str:
    if isinstance(kind, ir.IntType):
        return str(int(number) & (2**kind.width - 1))
    if kind is F32:
        number = struct.unpack("f", struct.pack("f", number))[0]
    return f"0x{struct.unpack('Q', struct.pack('d', number))[0]:016X}"


def _formatted(of_type: Any, text: str) -> Any:
    constant = ir.FormattedConstant(I8, text)
    # Given a vector type, llvmlite would take the text for one lane's value.
    constant.type = of_type
    return constant


class Vec:
    """A value of one or more lanes. Operators take Python numbers too, and spread one lane over many.

    Integers are read as signed and wrap, as Triton's do, so nothing carries nsw. `>>` is the logical shift.
    Float comparisons are false on NaN, except `ne`.
    """

    __slots__ = ("code", "kind", "known", "lanes", "value")

    def __init__(self, code: "Code", value: Any, kind: Kind, lanes: int = 1, known: float | None = None) -> None:
        self.code, self.value, self.kind, self.lanes = code, value, kind, lanes
        self.known = known
        """The number in every lane, if it is a constant."""

    @property
    def is_float(self) -> bool:
        return self.kind is F32 or self.kind is F64

    @property
    def bits(self) -> int:
        return _BITS[self.kind]

    def like(self, other: "Vec | float") -> "Vec":
        return other if isinstance(other, Vec) else self.code.constant(self.kind, other)

    def spread(self, lanes: int) -> "Vec":
        if self.lanes >= lanes:
            return self
        if self.known is not None:
            return self.code.constant(self.kind, self.known, lanes)
        return self.code.undefined(self.kind, lanes).with_lane(0, self).shuffle([0] * lanes)

    def binary(self, instruction: str, other: "Vec | float") -> "Vec":
        left, right = aligned(self, self.like(other))
        return Vec(self.code, getattr(self.code.builder, instruction)(left.value, right.value), self.kind, left.lanes)

    def compare(self, operator: str, other: "Vec | float", how: str = "") -> "Vec":
        """`how` is signed or unsigned for integers, ordered or unordered for floats."""
        left, right = aligned(self, self.like(other))
        method = f"fcmp_{how or 'ordered'}" if self.is_float else f"icmp_{how or 'signed'}"
        return Vec(self.code, getattr(self.code.builder, method)(operator, left.value, right.value), I1, left.lanes)

    def __add__(self, other: "Vec | float") -> "Vec":
        return self.binary("fadd" if self.is_float else "add", other)

    def __sub__(self, other: "Vec | float") -> "Vec":
        return self.binary("fsub" if self.is_float else "sub", other)

    def __mul__(self, other: "Vec | float") -> "Vec":
        return self.binary("fmul" if self.is_float else "mul", other)

    __radd__, __rmul__ = __add__, __mul__

    def __rsub__(self, other: float) -> "Vec":
        return self.like(other) - self

    def __truediv__(self, other: "Vec | float") -> "Vec":
        return self.binary("fdiv", other)

    def __rtruediv__(self, other: float) -> "Vec":
        return self.like(other) / self

    def __neg__(self) -> "Vec":
        return Vec(self.code, self.code.builder.fneg(self.value), self.kind, self.lanes) if self.is_float else 0 - self

    def __abs__(self) -> "Vec":
        return self.intrinsic("fabs") if self.is_float else (self < 0).select(-self, self)

    def __and__(self, other: "Vec | int") -> "Vec":
        return self.binary("and_", other)

    def __or__(self, other: "Vec | int") -> "Vec":
        return self.binary("or_", other)

    def __xor__(self, other: "Vec | int") -> "Vec":
        return self.binary("xor", other)

    def __invert__(self) -> "Vec":
        return self ^ -1

    def __lshift__(self, other: "Vec | int") -> "Vec":
        return self.binary("shl", other)

    def __rshift__(self, other: "Vec | int") -> "Vec":
        return self.binary("lshr", other)

    def __lt__(self, other: "Vec | float") -> "Vec":
        return self.compare("<", other)

    def __le__(self, other: "Vec | float") -> "Vec":
        return self.compare("<=", other)

    def __gt__(self, other: "Vec | float") -> "Vec":
        return self.compare(">", other)

    def __ge__(self, other: "Vec | float") -> "Vec":
        return self.compare(">=", other)

    def eq(self, other: "Vec | float") -> "Vec":
        return self.compare("==", other)

    def ne(self, other: "Vec | float") -> "Vec":
        return self.compare("!=", other, "unordered" if self.is_float else "")

    def below(self, other: "Vec | int") -> "Vec":
        return self.compare("<", other, "unsigned")

    def is_nan(self) -> "Vec":
        return self.ne(self)

    def select(self, yes: "Vec | float", no: "Vec | float") -> "Vec":
        model = yes if isinstance(yes, Vec) else no
        assert isinstance(model, Vec)
        _, first, second = aligned(self, model.like(yes), model.like(no))
        return Vec(self.code, self.code.builder.select(self.value, first.value, second.value), model.kind, first.lanes)

    def at_most(self, limit: "Vec | float") -> "Vec":
        """A NaN stays."""
        return (self > limit).select(limit, self)

    def at_least(self, limit: "Vec | float") -> "Vec":
        return (self < limit).select(limit, self)

    def to(self, kind: Kind, *, signed: bool = True) -> "Vec":
        """Convert the number. A float that does not fit the integer gives LLVM's poison."""
        if kind is self.kind:
            return self
        from_integer, to_integer = isinstance(self.kind, ir.IntType), isinstance(kind, ir.IntType)
        wider = _BITS[kind] > self.bits
        signed = signed and self.kind is not I1
        if from_integer and to_integer:
            if wider and self.known is not None and 0 <= self.known < 2 ** (self.bits - 1):
                return self.code.constant(kind, self.known, self.lanes)
            return self._cast(("sext" if signed else "zext") if wider else "trunc", kind)
        if from_integer:
            return self._cast("sitofp" if signed else "uitofp", kind)
        if to_integer:
            return self._cast("fptosi" if signed else "fptoui", kind)
        return self._cast("fpext" if wider else "fptrunc", kind)

    def view(self, kind: Kind) -> "Vec":
        """The same bits as another type of the same width."""
        if kind is self.kind:
            return self
        return self._cast("inttoptr" if kind is PTR else "ptrtoint" if self.kind is PTR else "bitcast", kind)

    def _cast(self, instruction: str, kind: Kind) -> "Vec":
        value = getattr(self.code.builder, instruction)(self.value, vector_type(kind, self.lanes))
        return Vec(self.code, value, kind, self.lanes)

    @property
    def suffix(self) -> str:
        return _NAMES[self.kind] if self.lanes == 1 else f"v{self.lanes}{_NAMES[self.kind]}"

    def intrinsic(self, name: str, *others: "Vec | float") -> "Vec":
        """Call an LLVM intrinsic whose operands and result all have this type, such as sqrt or smax."""
        operands = aligned(self, *map(self.like, others))
        return self.code.call(f"llvm.{name}.{operands[0].suffix}", self.kind, *operands, lanes=operands[0].lanes)

    def fma(self, factor: "Vec | float", addend: "Vec | float") -> "Vec":
        """Fused where this processor can."""
        return self.intrinsic("fmuladd", factor, addend)

    def any(self) -> "Vec":
        return self if self.lanes == 1 else self.code.call(f"llvm.vector.reduce.or.{self.suffix}", I1, self)

    def all(self) -> "Vec":
        return self if self.lanes == 1 else self.code.call(f"llvm.vector.reduce.and.{self.suffix}", I1, self)

    def lane(self, index: "Vec | int") -> "Vec":
        if self.lanes == 1:
            return self
        return Vec(self.code, self.code.builder.extract_element(self.value, self.code.index(index).value), self.kind)

    def with_lane(self, index: "Vec | int", value: "Vec") -> "Vec":
        if self.lanes == 1:
            return value
        inserted = self.code.builder.insert_element(self.value, value.value, self.code.index(index).value)
        return Vec(self.code, inserted, self.kind, self.lanes)

    def shuffle(self, picks: Sequence[int], second: "Vec | None" = None) -> "Vec":
        """Pick lanes by number; those of `second` follow this value's."""
        if self.lanes == 1:
            return self.spread(len(picks))
        if list(picks) == list(range(self.lanes)):
            return self
        if len(picks) == 1:
            return self.lane(picks[0])
        value = self.code.builder.shuffle_vector(self.value, (second or self).value, _picks(tuple(picks)))
        return Vec(self.code, value, self.kind, len(picks))

    def at(self, index: "Vec | int", kind: Kind = I8) -> "Vec":
        """The address of element `index` of an array of `kind` that starts here."""
        offset = self.code.index(index)
        if offset.known == 0:
            return self
        base = self.spread(offset.lanes)
        stride = I8 if kind is I1 else kind
        return Vec(self.code, self.code.builder.gep(base.value, [offset.value], source_etype=stride), PTR, base.lanes)

    def load(self, kind: Kind, lanes: int = 1) -> "Vec":
        """Read adjacent elements, or gather if this is a vector of addresses. A bool takes a byte."""
        if kind is I1:
            return self.load(I8, lanes).ne(0)
        if self.lanes > 1:
            blank, every = self.code.undefined(kind, self.lanes), self.code.constant(I1, 1, self.lanes)
            name = f"llvm.masked.gather.{blank.suffix}.{self.suffix}"
            return self.code.call(name, kind, self, self.code.constant(I32, 1), every, blank, lanes=self.lanes)
        return Vec(self.code, self.code.builder.load(self.value, align=1, typ=vector_type(kind, lanes)), kind, lanes)

    def store(self, value: "Vec") -> None:
        self.code.builder.store((value.to(I8) if value.kind is I1 else value).value, self.value, align=1)

    def store_where(self, mask: "Vec", value: "Vec") -> None:
        """Lanes that the mask leaves out are not touched, so another thread may be writing them."""
        code, (mask, value) = self.code, aligned(mask, value)
        with code.either(mask.all(), likely=True) as (whole, partial):
            with whole:
                self.store(value)
            with partial:
                if value.lanes > 1:  # Many processors do this slowly, or lane by lane.
                    code.call(f"llvm.masked.store.{value.suffix}.p0", _VOID, value, self, code.constant(I32, 1), mask)

    def atomic(self, operation: str, value: "Vec") -> "Vec":
        return Vec(self.code, self.code.builder.atomic_rmw(operation, self.value, value.value, "acq_rel"), value.kind)

    def load_shared(self) -> "Vec":
        """Read an integer that another thread may be changing."""
        return Vec(self.code, self.code.builder.load_atomic(self.value, "monotonic", 8, typ=I64), I64)


@cache
def _picks(picks: tuple[int, ...]) -> Any:
    return ir.Constant(vector_type(I32, len(picks)), picks)


def aligned(*values: Vec) -> list[Vec]:
    lanes = max(value.lanes for value in values)
    return [value.spread(lanes) for value in values]


class Variable:
    """A local that branches and loops can assign. LLVM keeps it in a register."""

    def __init__(self, code: "Code", kind: Kind, lanes: int = 1) -> None:
        self.code, self.kind, self.lanes = code, kind, lanes
        self._slot = code.entry.alloca(vector_type(kind, lanes))

    def get(self) -> Vec:
        return Vec(self.code, self.code.builder.load(self._slot), self.kind, self.lanes)

    def set(self, value: Vec) -> None:
        self.code.builder.store(value.spread(self.lanes).value, self._slot)


class Code:
    """One function under construction. It returns an i64."""

    def __init__(self, module: Any, name: str, parameters: Sequence[Kind]) -> None:
        self.module = module
        function = ir.Function(module, ir.FunctionType(I64, parameters), name)
        function.attributes.add("nounwind")
        self.entry = ir.IRBuilder(function.append_basic_block())
        self.builder = ir.IRBuilder(function.append_basic_block())
        self.entry.position_before(self.entry.branch(self.builder.block))
        self.parameters = [Vec(self, value, kind) for value, kind in zip(function.args, parameters, strict=True)]

    def constant(self, kind: Kind, number: float, lanes: int = 1) -> Vec:
        text = _literal(kind, number) if lanes == 1 else f"splat ({kind} {_literal(kind, number)})"
        return Vec(self, _formatted(vector_type(kind, lanes), text), kind, lanes, number)

    def constants(self, kind: Kind, numbers: Sequence[float]) -> Vec:
        if len(numbers) == 1:
            return self.constant(kind, numbers[0])
        text = "<" + ", ".join(f"{kind} {_literal(kind, number)}" for number in numbers) + ">"
        return Vec(self, _formatted(vector_type(kind, len(numbers)), text), kind, len(numbers))

    def undefined(self, kind: Kind, lanes: int = 1) -> Vec:
        return Vec(self, _formatted(vector_type(kind, lanes), "undef"), kind, lanes)

    def index(self, number: Vec | int) -> Vec:
        return number if isinstance(number, Vec) else self.constant(I64, number)

    def variable(self, initial: Vec) -> Variable:
        variable = Variable(self, initial.kind, initial.lanes)
        variable.set(initial)
        return variable

    def call(self, function: str | Vec, kind: Kind, *arguments: Vec | int, lanes: int = 1) -> Vec:
        """Call a function by name or by address. Python integers are passed as i64."""
        values = [self.index(argument).value for argument in arguments]
        signature = ir.FunctionType(vector_type(kind, lanes), [value.type for value in values])
        if isinstance(function, Vec):
            callee = self.builder.inttoptr(function.value, ir.PointerType(signature))
        else:
            callee = self.module.globals.get(function) or ir.Function(self.module, signature, function)
        return Vec(self, self.builder.call(callee, values), kind, lanes)

    def finish(self, status: Vec | int) -> None:
        self.builder.ret(self.index(status).value)

    def finish_if(self, condition: Vec, status: Vec | int) -> None:
        with self.when(condition, likely=False):
            self.finish(status)

    @contextmanager
    def when(self, condition: Vec, *, likely: bool | None = None) -> Iterator[None]:
        with self.builder.if_then(condition.value, likely):
            yield

    @contextmanager
    def either(self, condition: Vec, *, likely: bool | None = None) -> Iterator[tuple[Any, Any]]:
        """Gives two context managers, for the two branches."""
        with self.builder.if_else(condition.value, likely) as branches:
            yield branches

    @contextmanager
    def forever(self) -> Iterator["Exit"]:
        head, end = self.builder.append_basic_block(), self.builder.append_basic_block()
        self.builder.branch(head)
        self.builder.position_at_end(head)
        yield Exit(self, end)
        self.builder.branch(head)
        self.builder.position_at_end(end)

    @contextmanager
    def loop(self, count: Vec | int) -> Iterator[Vec]:
        """Count from 0. The body runs at least once."""
        if isinstance(count, int) and count == 1:
            yield self.index(0)
            return
        counter = self.variable(self.index(0))
        with self.forever() as leave:
            index = counter.get()
            yield index
            following = index + 1
            counter.set(following)
            leave.unless(following.below(count))


class Exit:
    """The way out of a loop."""

    def __init__(self, code: Code, block: Any) -> None:
        self._builder, self._block = code.builder, block

    def unless(self, condition: Vec) -> None:
        rest = self._builder.append_basic_block()
        self._builder.cbranch(condition.value, rest, self._block)
        self._builder.position_at_end(rest)
