"""Work out pypto's symbolic integers, such as a loop's bounds, from the tensors of a launch."""

import ast
import operator
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any

_OPERATORS: dict[type[ast.AST], Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.floordiv,
    ast.Mod: operator.mod,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
}
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "RUNTIME_Min": min,
    "RUNTIME_Max": max,
    "RUNTIME_GetInputShapeDim": lambda tensor, axis: tensor.shape[axis],
    "RUNTIME_GetViewValidShapeDim": lambda size, offset, most: max(min(size - offset, most), 0),
    **{f"RUNTIME_GetInputDataInt32Dim{rank}": lambda tensor, *index: int(tensor[index]) for rank in range(1, 5)},
}


def evaluate(scalar: object, names: Mapping[str, Any]) -> int | None:
    """`names` has the loops' indices, and each tensor as `ARG_name`. None if it hangs on what the kernel computes."""
    try:
        return _value(_parsed(str(scalar)), names)
    except (LookupError, SyntaxError, ZeroDivisionError):
        return None


@cache
def _parsed(text: str) -> ast.expr:
    return ast.parse(text, mode="eval").body


def _value(node: ast.expr, names: Mapping[str, Any]) -> Any:
    match node:
        case ast.Constant(number):
            return number
        case ast.Name(name):
            return names[name]
        case ast.BinOp(left, symbol, right):
            return _OPERATORS[type(symbol)](_value(left, names), _value(right, names))
        case ast.UnaryOp(sign, operand):
            return _OPERATORS[type(sign)](_value(operand, names))
        case ast.Call(ast.Name(name), arguments):
            return _FUNCTIONS[name](*(_value(each, names) for each in arguments))
    raise LookupError(node)
