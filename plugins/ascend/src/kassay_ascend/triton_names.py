"""Give a kernel's values the names of its variables, which Triton 3.2 leaves out. Messages and edits use them."""

import ast
import linecache
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any

from kassay.plugin.frontend import ir

_ARITHMETIC = (ast.BinOp, ast.operator, ast.Name, ast.Load, ast.Constant)


def name_values(kernel: ir.Kernel, parameters: Sequence[str]) -> None:
    for value, name in zip(kernel.body.arguments, parameters, strict=True):
        value.name = name
    _name_block(kernel.body, {})


def constants_of(source: Any) -> dict[str, int | float]:
    """The numbers that a kernel is compiled for, and those that it works out from them, such as `HALF = DIM // 2`."""
    given = {name: getattr(value, "value", value) for name, value in source.constants.items()}
    numbers = {name: number for name, number in given.items() if type(number) in (int, float)}
    for node in source.fn.parse().body[0].body:
        match node:
            case ast.AnnAssign(ast.Name(name), value=ast.expr() as value) if all(
                isinstance(each, _ARITHMETIC) for each in ast.walk(value)
            ):
                with suppress(NameError, TypeError):
                    number = eval(compile(ast.Expression(value), "", "eval"), {"__builtins__": {}}, numbers)
                    numbers |= {name: number} if type(number) in (int, float) else {}
    return numbers


def _name_block(block: ir.Block, files: dict[str, dict[int, str]]) -> None:
    for op in block.ops:
        if op.line.file not in files:
            files[op.line.file] = _assigned("".join(linecache.getlines(op.line.file)))
        name = files[op.line.file].get(op.line.line, "")
        if not op.name.startswith("scf."):
            for value in op.results:
                value.name = name
            continue
        for region in op.regions:
            _name_block(region, files)
        # What control flow carries has the name of what it last assigns.
        names = [value.name for value in op.regions[-1].results]
        for values in (op.results, *(region.arguments[op.name == "scf.for" :] for region in op.regions)):
            for value, carried in zip(values, names, strict=False):
                value.name = carried
        if op.name == "scf.for":
            op.regions[0].arguments[0].name = files[op.line.file].get(-op.line.line, "")


@lru_cache(maxsize=64)
def _assigned(text: str) -> dict[int, str]:
    """The variable that each line assigns. A loop's counter stands under the negative of its line."""
    names: dict[int, str] = {}
    for node in ast.walk(ast.parse(text)):
        match node:
            case ast.Assign(targets=[ast.Name(name)]) | ast.AugAssign(ast.Name(name)) | ast.AnnAssign(ast.Name(name)):
                names |= dict.fromkeys(range(node.lineno, (node.end_lineno or 0) + 1), name)
            case ast.For(ast.Name(name), bounds):
                names |= {-line: name for line in range(node.lineno, (bounds.end_lineno or 0) + 1)}
    return names
