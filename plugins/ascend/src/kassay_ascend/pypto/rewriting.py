"""A copy of a kernel whose signature starts with checkpoint tensors. Every line keeps its number."""

import ast
import linecache
import re
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from types import FunctionType
from typing import Any

import pypto

from kassay_ascend.pypto.graph import Slab, Span
from kassay_ascend.pypto.interpreter import Wrapper

_HEADING = "\n\n# As pypto builds the graph, kassay adds assemble(value, [pass * rows, 0], checkpoint) for:\n"
_OPTIONS = ("codegen", "host", "pass", "runtime", "verify", "debug")


def copy_of(kernel: Any, slabs: Mapping[Slab, str], path: Path | None) -> Any:
    """`slabs` has what each is for, in words. With no `path` it is the same text, and is only compiled afresh."""
    function = kernel._original_func
    if path is not None:
        function = _with_checkpoints(function, slabs, path)
    return Wrapper(
        None,
        function,
        None,
        **{f"{kind}_options": getattr(kernel, f"_{kind}_options") for kind in _OPTIONS},
        captured_locals={**(kernel._captured_locals or {}), "pypto": pypto},
        infer_controlflow_shape=kernel._infer_controlflow_shape,
        use_cache=False,
    )


def _with_checkpoints(function: Any, slabs: Mapping[Slab, str], path: Path) -> FunctionType:
    code, named = function.__code__, {f"checkpoint_{number}": slab for number, slab in enumerate(slabs)}
    declared = "".join(f"{name}: pypto.Tensor({list(x.shape)}, pypto.{x.dtype}), " for name, x in named.items())
    lines = linecache.getlines(code.co_filename)
    head, rest = "".join(lines[: code.co_firstlineno - 1]), "".join(lines[code.co_firstlineno - 1 :])
    rest = re.sub(rf"\bdef\s+{code.co_name}\s*\(", lambda found: found[0] + declared, rest, count=1)
    legend = "".join(
        f"# {name}: {slabs[slab]}, in tiles of {list(slab.tile)} from {list(slab.passes)} passes\n"
        for name, slab in named.items()
    )
    text = head + rest + _HEADING + legend
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, encoding="utf-8")
    linecache.cache[str(path)] = (len(text), None, text.splitlines(keepends=True), str(path))
    # pypto reads the text and never runs the code, which only has to name the file and the parameters.
    code = code.replace(
        co_filename=str(path),
        co_argcount=code.co_argcount + len(named),
        co_nlocals=code.co_nlocals + len(named),
        co_varnames=(*named, *code.co_varnames),
    )
    copy = FunctionType(code, function.__globals__, function.__name__, function.__defaults__, function.__closure__)
    tensors = {name: pypto.Tensor(list(slab.shape), getattr(pypto, slab.dtype)) for name, slab in named.items()}
    copy.__annotations__ = tensors | function.__annotations__
    return copy


def name_of(span: Span) -> str:
    """The variable that an expression is assigned to, or else its text."""
    return _names("".join(linecache.getlines(span.file))).get(span[1:], f"line {span.line}")


@cache
def _names(text: str) -> dict[tuple[Any, ...], str]:
    def place(node: Any) -> tuple[Any, ...]:
        return node.lineno, node.col_offset, node.end_lineno, node.end_col_offset

    nodes = list(ast.walk(ast.parse(text)))
    kinds = (ast.Call, ast.BinOp, ast.UnaryOp, ast.Compare, ast.Subscript)
    names = {place(node): ast.unparse(node) for node in nodes if isinstance(node, kinds)}
    for node in nodes:
        if isinstance(node, ast.AugAssign):
            names[place(node)] = ast.unparse(node.target)
        elif isinstance(node, ast.Assign) and isinstance(node.targets[0], ast.Name):
            names[place(node.value)] = node.targets[0].id
    return names
