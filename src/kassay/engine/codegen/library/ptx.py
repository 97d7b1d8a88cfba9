"""Translates the straight-line PTX of `tl.inline_asm_elementwise`: its statements, registers and operands.

A lane stands for one thread. Branches, memory and anything that depends on which thread holds an element (shuffles,
%tid) are not translated.
"""

import re
import struct
from collections import ChainMap
from collections.abc import Callable, Sequence
from functools import cache, partial

from llvmlite import ir

from kassay.engine.codegen.emit import F64, I1, I8, I16, I32, I64, INTEGERS, Code, Kind, Vec
from kassay.engine.codegen.library.integers import join, split
from kassay.engine.codegen.library.ptx_instructions import Instruction, compute
from kassay.engine.codegen.library.ptx_types import TYPES, Type, UnknownAssemblyError, pack

_CONSTRAINTS = {"b": I1, "c": I8, "h": I16, "r": I32, "f": I32, "l": I64, "d": I64}
_WITHOUT_EFFECT = {"griddepcontrol", "fence", "membar", "bar", "barrier", "nanosleep", "prefetch", "prefetchu"}
_CLOCKS = {"%clock", "%clock64", "%globaltimer"}
_COMMENT = re.compile(r"//[^\n]*|/\*.*?\*/", re.DOTALL)
_STATEMENT = re.compile(r"[{}]|[^\s;{}][^;]*")
_INSTRUCTION = re.compile(r"(?:@(!?\s*\S+)\s+)?([\w.:]+)(.*)", re.DOTALL)
_DECLARATION = re.compile(r"\.reg\s*\.(\w+)\s+(.*)", re.DOTALL)
_OPERAND = re.compile(r"\{[^}]*\}|[^,\s][^,]*")


def _parse_number(text: str) -> int | float:
    if re.fullmatch(r"0[fF][0-9a-fA-F]{8}|0[dD][0-9a-fA-F]{16}", text):
        return float(struct.unpack(f">{text[1].lower()}", bytes.fromhex(text[2:]))[0])
    if text.startswith("-"):
        return -_parse_number(text[1:].strip())
    if re.fullmatch(r"(0[xX][0-9a-fA-F]+|0[bB][01]+|0[0-7]*|[1-9]\d*)U?", text):
        return int(text.removesuffix("U"), 8 if re.match(r"0\d", text) else 0)
    if re.fullmatch(r"(\d+\.\d*|\.\d+|\d+(?=[eE]))([eE][-+]?\d+)?", text):
        return float(text)
    raise UnknownAssemblyError


class _Registers:
    """A predicated write is a select, so a register is just its latest value."""

    def __init__(self, code: Code, operands: Sequence[Vec]) -> None:
        self._code = code
        self._scopes = ChainMap({f"${number}": value for number, value in enumerate(operands)})

    def run(self, statement: str) -> None:
        if statement == "{":
            self._scopes = self._scopes.new_child()
        elif statement == "}" and len(self._scopes.maps) > 1:
            self._scopes = self._scopes.parents
        elif declaration := _DECLARATION.fullmatch(statement):
            self._declare(*declaration.groups())
        elif instruction := _INSTRUCTION.fullmatch(statement):
            self._execute(*instruction.groups())
        else:
            raise UnknownAssemblyError

    def operand(self, number: int) -> Vec:
        return self._scopes[f"${number}"]

    def _declare(self, type_name: str, names: str) -> None:
        if type_name not in TYPES:
            raise UnknownAssemblyError
        for stem, count in re.findall(r"([\w%$]+)\s*(?:<\s*(\d+)\s*>)?", names):
            for name in [f"{stem}{number}" for number in range(int(count))] if count else [stem]:
                self._scopes[name] = self._code.constant(TYPES[type_name].kind, 0)

    def _execute(self, guard: str | None, opcode: str, rest: str) -> None:
        name, *suffixes = opcode.split(".")
        if name in _WITHOUT_EFFECT and "red" not in suffixes:
            return
        types = tuple(TYPES[suffix] for suffix in suffixes if suffix in TYPES)
        destinations, *sources = _OPERAND.findall(rest) or [""]
        op = Instruction(name, frozenset(suffixes).difference(TYPES), types)
        results = compute(op, [partial(self._read, source) for source in sources])
        condition = self._read(guard, TYPES["pred"]) if guard else None
        for destination, result in zip(destinations.split("|"), results, strict=False):
            self._write(destination, result, condition, signed=types[0].signed)

    @staticmethod
    def _elements(vector: str, bits: int) -> tuple[list[str], int]:
        elements = vector.strip("{}").split(",")
        if bits / len(elements) not in INTEGERS:
            raise UnknownAssemblyError
        return elements, bits // len(elements)

    def _read(self, text: str, type: Type) -> Vec:
        text = text.strip()
        if text in self._scopes:
            return self._scopes[text].to(type.kind, signed=False)
        if text.startswith("{"):
            elements, bits = self._elements(text, type.bits)
            return join([self._read(element, Type(bits)) for element in elements], type.kind)
        if text.startswith("!"):
            return ~self._read(text[1:], type)
        if text in _CLOCKS:
            return self._code.call("llvm.readcyclecounter", I64).to(type.kind)
        number = 0 if text == "%smid" else _parse_number(text)
        if isinstance(number, int):
            return self._code.constant(type.kind, number)
        real_type = type if type.format else TYPES.get(f"f{type.bits}")
        if real_type is None or real_type.count > 1:
            raise UnknownAssemblyError
        return pack([self._code.constant(F64, number)], real_type, frozenset())

    def _write(self, text: str, value: Vec, condition: Vec | None, *, signed: bool) -> None:
        text = text.strip()
        if text.startswith("{"):
            elements, bits = self._elements(text, value.bits)
            for element, part in zip(elements, split(value, bits), strict=True):
                self._write(element, part, condition, signed=False)
        elif text in self._scopes:
            scope = next(scope for scope in self._scopes.maps if text in scope)
            value = value.to(scope[text].kind, signed=signed)
            scope[text] = value if condition is None else condition.select(value, scope[text])
        elif text != "_":
            raise UnknownAssemblyError


def _translate(
    statements: Sequence[str], outputs: Sequence[Kind], ties: dict[int, int], inputs: list[Vec]
) -> list[Vec]:
    code, lanes = inputs[0].code, max(value.lanes for value in inputs)
    initial = [
        inputs[ties[number]].to(kind) if number in ties else code.constant(kind, 0)
        for number, kind in enumerate(outputs)
    ]
    registers = _Registers(code, [*initial, *inputs])
    for statement in statements:
        registers.run(statement)
    return [registers.operand(number).spread(lanes) for number in range(len(outputs))]


@cache
def find_assembly(text: str, constraints: str) -> Callable[[list[Vec]], list[Vec]] | None:
    """A function from input registers to output registers, all integers, or None if any of the text is unknown.

    Assembly without inputs must still be given one `Vec`, of any value, to say where its code goes.
    """
    letters = [part.strip() for part in constraints.split(",") if part.strip() and "~" not in part]
    outputs = [_CONSTRAINTS.get(letter.lstrip("=&")) for letter in letters if letter.startswith("=")]
    letters = letters[len(outputs) :]
    # A number for a constraint makes the input share that output's register.
    kinds = _CONSTRAINTS | {str(number): kind for number, kind in enumerate(outputs)}
    inputs = [kinds.get(letter) for letter in letters] or [I32]
    if any(kind is None for kind in outputs + inputs):
        return None
    ties = {int(letter): position for position, letter in enumerate(letters) if letter.isdigit()}
    plain = re.sub(r"\$\{(\d+)\}", r"$\1", _COMMENT.sub(" ", text))
    translate = partial(_translate, [statement.strip() for statement in _STATEMENT.findall(plain)], outputs, ties)
    try:
        translate(Code(ir.Module(), "trial", inputs).parameters)
    except UnknownAssemblyError:
        return None
    return translate
