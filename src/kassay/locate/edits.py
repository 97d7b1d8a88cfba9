"""Small edits to one line of source."""

import ast
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache
from itertools import pairwise
from typing import Any

from kassay.locate import source
from kassay.results import Edit, SourceLine

SYMBOLS: dict[type[ast.AST], str] = {
    ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Div: "/", ast.FloorDiv: "//", ast.Mod: "%",
    ast.Pow: "**", ast.BitAnd: "&", ast.BitOr: "|", ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">=",
    ast.Eq: "==", ast.NotEq: "!=",
}  # fmt: skip
KINDRED = (
    ("+", "-", "*", "/"), ("*", "**"), ("//", "%", "*"), ("&", "|"), ("<", "<=", ">", ">="), ("==", "!="),
    ("exp", "exp2"), ("log", "log2"), ("sqrt", "rsqrt"), ("sin", "cos"), ("floor", "ceil", "round", "rint", "trunc"),
    ("program_id", "num_programs"), ("sigmoid", "tanh"),
    ("maximum", "minimum"), ("max", "min", "sum"), ("amax", "amin"), ("sum", "mean"),
    ("tril", "triu"), ("zeros", "empty", "ones"), ("zeros_like", "empty_like"), ("store", "atomic_add"),
    ("log", "log1p"), ("exp", "expm1"),
)  # fmt: skip
"""Operators and functions that get mistaken for each other."""
_TIGHTNESS: dict[type[ast.AST], int] = {ast.Add: 1, ast.Sub: 1, ast.Mult: 2, ast.Div: 2, ast.FloorDiv: 2, ast.Mod: 2}


def kindred(word: str) -> list[str]:
    return list(dict.fromkeys(other for group in KINDRED if word in group for other in group if other != word))


@dataclass(frozen=True)
class Change:
    """A kind of edit, which a statement may have several places for."""

    kind: str
    """A key of `_KINDS`."""
    word: str = ""
    """What it brings in."""


Splice = tuple[Any, str]
"""A node, and its new text."""
Text = Callable[[ast.AST], str]


def edits(line: SourceLine, change: Change) -> Iterator[Edit]:
    """Each way to make a change in the statement on a line, where what changes stands on one line."""
    statement = source.statement_at(line)
    if statement is None or isinstance(statement, source.Function | ast.ClassDef | ast.Assert | ast.Raise):
        return

    @cache
    def row(node: Any) -> bytes:  # The columns of a node count bytes.
        return source.text_of(SourceLine(line.file, node.lineno)).encode()

    def text(node: Any) -> str:
        return row(node)[node.col_offset : node.end_col_offset].decode()

    for node in source.own_nodes(statement):
        for number, swapped in _neighbours_swapped(node, row) if change.kind == "swap" else ():
            if swapped != source.text_of(place := SourceLine(line.file, number)):
                yield Edit(place, source.text_of(place), swapped)
        if getattr(node, "lineno", 0) == getattr(node, "end_lineno", 1):
            for part, new in _KINDS[change.kind](node, change.word, text):
                old = row(part)
                before, after = old[: part.col_offset].decode(), old[part.end_col_offset :].decode()
                is_enclosed = before.rstrip().endswith("(") and after.lstrip().startswith(")")
                new = new if isinstance(part, ast.stmt) or is_enclosed else _bracketed(new, part, statement)
                if (whole := before + new + after) != old.decode():
                    yield Edit(SourceLine(line.file, part.lineno), old.decode(), whole)


def _bracketed(new: str, part: ast.AST, statement: ast.stmt) -> str:
    if new.isidentifier():
        return new
    parent = next(node for node in source.own_nodes(statement) if part in ast.iter_child_nodes(node))
    return _operand(new, parent, part)


def _operand(new: str, parent: ast.AST, part: ast.AST) -> str:
    """`new` in brackets if it would bind otherwise than `part` does in `parent`."""
    node = ast.parse(f"_[{new}]", mode="eval").body.slice  # type: ignore[attr-defined]
    binds = isinstance(parent, ast.BinOp | ast.UnaryOp | ast.Attribute | ast.Compare)
    binds |= isinstance(parent, ast.Subscript) and part is parent.value
    if isinstance(parent, ast.BinOp) and isinstance(node, ast.BinOp):
        inner, outer = (_TIGHTNESS.get(type(each.op), 0) for each in (node, parent))
        binds = not (0 < outer < inner or (0 < outer == inner and part is parent.left))
    elif isinstance(parent, ast.Compare) and isinstance(node, ast.BinOp):
        binds = False
    return f"({new})" if binds and isinstance(node, ast.BinOp | ast.Compare | ast.IfExp | ast.BoolOp) else new


def _sides(node: ast.AST, text: Text) -> tuple[str, str, str] | None:
    """The left operand, the symbol and the right operand."""
    if isinstance(node, ast.BinOp):
        parts, symbol = (node.left, node.right), SYMBOLS.get(type(node.op))
    elif isinstance(node, ast.Compare) and len(node.ops) == 1:
        parts, symbol = (node.left, node.comparators[0]), SYMBOLS.get(type(node.ops[0]))
    else:
        return None
    # As tightly as any operator binds, since the caller may put another between them.
    left, right = (_operand(text(each), ast.UnaryOp(ast.USub(), each), each) for each in parts)
    return None if symbol is None else (left, symbol, right)


def callee(node: ast.AST) -> str:
    return getattr(node.func, "attr", getattr(node.func, "id", "")) if isinstance(node, ast.Call) else ""


def _is_value(node: ast.AST) -> bool:
    if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.USub):
        return not isinstance(node.operand, ast.Name) and _is_value(node.operand)
    if isinstance(node, ast.Name):
        return isinstance(node.ctx, ast.Load) and node.id not in ("tl", "triton", "torch", "math", "range", "float")
    return callee(node) == "float" or (isinstance(node, ast.Constant) and type(node.value) in (int, float))


def _operator(node: ast.AST, word: str, text: Text) -> Iterator[Splice]:
    if (sides := _sides(node, text)) and word in kindred(sides[1]):
        yield node, f"{sides[0]} {word} {sides[2]}"
    elif isinstance(node, ast.AugAssign) and word in kindred(SYMBOLS.get(type(node.op), "")):
        yield node, f"{text(node.target)} {word}= {text(node.value)}"
    elif isinstance(node, ast.Call) and word in kindred(callee(node)):
        yield node.func, text(node.func).removesuffix(callee(node)) + word


def _value(node: ast.AST, word: str, text: Text) -> Iterator[Splice]:
    if _is_value(node):
        yield node, word


def _literal(node: ast.AST, word: str, text: Text) -> Iterator[Splice]:
    # The integers are axes. A chunk of one element would hide most faults.
    is_like = isinstance(node, ast.Constant) and type(node.value) is type(ast.literal_eval(word))
    if is_like and (not word.isdigit() or text(node) in ("0", "1", "2", "3")):
        yield node, word


def _doubling(node: ast.AST, word: str, text: Text) -> Iterator[Splice]:
    if isinstance(node, ast.Constant) and isinstance(node.value, int | float) and node.value not in (0, 1):
        yield node, repr(type(node.value)(node.value * float(word)))


def _shift(node: ast.AST, word: str, text: Text) -> Iterator[Splice]:
    if isinstance(node, ast.Constant) and type(node.value) is int:
        yield node, str(node.value + int(word))
    elif (isinstance(node, ast.Name) and _is_value(node)) or (
        isinstance(node, ast.BinOp) and not isinstance(node.op, ast.BitAnd | ast.BitOr)
    ):
        yield from _term(node, f"{word[0]} 1", text)


def _drop(node: ast.AST, word: str, text: Text) -> Iterator[Splice]:
    if isinstance(node, ast.BinOp):
        yield from ((node, text(each)) for each in (node.left, node.right))
    elif isinstance(node, ast.UnaryOp):
        yield node, text(node.operand)
    elif callee(node) and isinstance(node, ast.Call) and node.args and not isinstance(node.args[0], ast.Starred):
        yield node, text(node.args[0])


def _swap(node: ast.AST, word: str, text: Text) -> Iterator[Splice]:
    if (sides := _sides(node, text)) and sides[1] not in ("+", "*", "&", "|", "==", "!="):
        yield node, " ".join(reversed(sides))


def _neighbours_swapped(node: ast.AST, row: Callable[[ast.AST], bytes]) -> Iterator[tuple[int, str]]:
    """The number and the new text of a line. A list of arguments may have many lines."""
    parts: list[Any] = node.args if isinstance(node, ast.Call) else node.elts if isinstance(node, ast.Tuple) else []
    for first, second in pairwise(parts):
        if first.lineno == second.end_lineno:
            old, (a, b, c, d) = (
                row(first),
                (first.col_offset, first.end_col_offset, second.col_offset, second.end_col_offset),
            )
            yield first.lineno, (old[:a] + old[c:d] + old[b:c] + old[a:b] + old[d:]).decode()


def _term(node: ast.AST, word: str, text: Text) -> Iterator[Splice]:
    """`word` is an operator and its right operand."""
    is_operand = isinstance(node, ast.Name) and _is_value(node)
    if is_operand or isinstance(node, ast.BinOp | ast.Compare | ast.Call | ast.Subscript):
        operator: Any = next(kind for kind, symbol in SYMBOLS.items() if symbol == word[0])
        if isinstance(node, ast.expr) and isinstance(getattr(node, "ctx", ast.Load()), ast.Load):
            yield node, f"{_operand(text(node), ast.BinOp(node, operator(), ast.Name('_')), node)} {word}"


def _negate(node: ast.AST, word: str, text: Text) -> Iterator[Splice]:
    if _is_value(node) or isinstance(node, ast.Call):
        yield node, f"-{text(node)}"


def _accumulate(node: ast.AST, word: str, text: Text) -> Iterator[Splice]:
    if isinstance(node, ast.Assign) and len(node.targets) == 1 and isinstance(node.targets[0], ast.Name):
        name, value = text(node.targets[0]), text(node.value)
        yield node, f"{name} = tl.{word}({name}, {value})" if word.isalpha() else f"{name} {word}= {value}"


def _where(node: ast.AST, word: str, text: Text) -> Iterator[Splice]:
    """`word` is a mask and what stands elsewhere, with a comma between."""
    mask, other = word.rsplit(", ", 1)
    if isinstance(node, ast.Assign | ast.AugAssign):
        yield node.value, f"tl.where({mask}, {text(node.value)}, {other})"


def _mask(node: ast.AST, word: str, text: Text) -> Iterator[Splice]:
    if isinstance(node, ast.Call) and callee(node) in ("load", "store", "atomic_add"):
        if (given := next((each.value for each in node.keywords if each.arg == "mask"), None)) is None:
            has_other = callee(node) != "load" or any(each.arg == "other" for each in node.keywords)
            yield node, f"{text(node)[:-1].rstrip(', ')}, mask={word}{'' if has_other else ', other=0'})"
        else:
            yield from _term(given, f"& {word}", text)


def _flip(node: ast.AST, word: str, text: Text) -> Iterator[Splice]:
    if isinstance(node, ast.Constant) and isinstance(node.value, bool):
        yield node, str(not node.value)


def _rounding_up(node: ast.AST, word: str, text: Text) -> Iterator[Splice]:
    if isinstance(node, ast.BinOp) and isinstance(node.op, ast.FloorDiv):
        yield node, f"{word}.cdiv({text(node.left)}, {text(node.right)})"
    elif isinstance(node, ast.Call) and callee(node) == "cdiv" and len(node.args) == 2:
        yield node, " // ".join(_operand(text(each), ast.UnaryOp(ast.USub(), each), each) for each in node.args)


_KINDS: dict[str, Callable[[ast.AST, str, Text], Iterator[Splice]]] = {
    "operator": _operator,
    "value": _value,
    "literal": _literal,
    "scale": _doubling,
    "shift": _shift,
    "drop": _drop,
    "swap": _swap,
    "term": _term,
    "negate": _negate,
    "accumulate": _accumulate,
    "where": _where,
    "mask": _mask,
    "cdiv": _rounding_up,
    "flip": _flip,
}


def spelled(number: float) -> str:
    return f'float("{number}")' if math.isinf(number) else repr(number)
