"""Read a Triton kernel and its helpers for their assignments and stores, and write copies that log chosen ones."""

import ast
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from functools import reduce
from pathlib import Path
from typing import Any

from kassay.checkpoints.triton_log import kassay_keep
from kassay.engine.frontend.copies import is_kernel, rebuilt, scope_of, text_of
from kassay.locate.edits import callee
from kassay.results import SourceLine

_DEEPEST_CALL = 8

Sources = frozenset[int | str]
"""What a value is made from: statements by their numbers, and the kernel's parameters by their names."""
Variables = dict[str, Sources]


@dataclass(eq=False)
class Statement:
    """A variable as one statement leaves it, a value that is stored or returned, or a store."""

    number: int
    name: str
    line: SourceLine
    node: Any
    reads: set[int | str] = field(default_factory=set)
    targets: set[str] | None = None
    """For a store, the parameters that its address is made from."""


class _Function:
    def __init__(self, kernel: Any) -> None:
        self.kernel, self.scope = kernel, scope_of(kernel)
        self.text, self.start = text_of(kernel)
        self.tree: Any = ast.parse(self.text).body[0]
        self.statements: dict[tuple[ast.AST, str], Statement] = {}
        self.calls: dict[ast.Call, _Function] = {}

    def callee(self, node: ast.AST) -> Any:
        if isinstance(node, ast.Attribute):
            return getattr(self.callee(node.value), node.attr, None)
        return self.scope.get(node.id) if isinstance(node, ast.Name) else None


class Source:
    def __init__(self, kernel: Any) -> None:
        self.statements: list[Statement] = []
        self._functions = {kernel: _Function(kernel)}
        self._depth = 0
        self._top = top = self._functions[kernel]
        self._block(top, top.tree.body, {name: frozenset({name}) for name in kernel.arg_names}, frozenset())

    def copy(self, numbers: Collection[int], folder: Path, *, whole: bool = True) -> Any:
        """A kernel whose first argument is a log. Each function is a file of `folder`, on its old lines."""
        copies: dict[_Function, Any] = {}

        def make(function: _Function) -> Any:
            if function not in copies:
                helpers = {self._name(each): make(each) for each in function.calls.values()}
                text = _spliced(function.text, self._splices(function, numbers, whole))
                text = re.sub(r"\(", "(kassay_log, ", text, count=1)
                path = folder / f"{self._name(function)}.py"
                copies[function] = rebuilt(function.kernel, text, path, {**helpers, "kassay_keep": kassay_keep})
            return copies[function]

        return make(self._top)

    def _name(self, function: _Function) -> str:
        return f"{function.tree.name}_{list(self._functions.values()).index(function)}"

    def _splices(self, function: _Function, numbers: Collection[int], whole: bool) -> Iterator[tuple[Any, ...]]:
        """Where each starts and ends, and its text."""
        for call, helper in function.calls.items():
            name: Any = call.func
            yield (
                (name.lineno, name.col_offset),
                (name.end_lineno, name.end_col_offset + 1),
                f"{self._name(helper)}(kassay_log, ",
            )
        for statement in function.statements.values():
            node, keep = statement.node, f"kassay_keep(kassay_log, {statement.number + 1}, {whole}, "
            start, end = (node.lineno, node.col_offset), (node.end_lineno, node.end_col_offset)
            if statement.number in numbers and statement.targets is None:
                if isinstance(node, ast.stmt):
                    yield end, end, f"; {keep}{statement.name})"
                else:
                    yield from ((start, start, keep), (end, end, ")"))

    def _block(self, function: _Function, body: list[ast.stmt], variables: Variables, control: Sources) -> None:
        """`control` is what decides whether the block runs. What is returned is left in the variable `return`."""
        for node in body:
            if isinstance(node, ast.If):
                inner, other = control | self._value(function, node.test, variables, control), dict(variables)
                self._block(function, node.body, variables, inner)
                self._block(function, node.orelse, other, inner)
                _merge(variables, other)
            elif isinstance(node, ast.For | ast.While):
                for _ in range(2):  # The second pass sees what the first carries over.
                    before = dict(variables)
                    header = self._value(
                        function, node.iter if isinstance(node, ast.For) else node.test, variables, control
                    )
                    variables.update(dict.fromkeys(_targets(node), header))
                    self._block(function, node.body, variables, control | _numbered(header))
                    _merge(variables, before)
            elif isinstance(node, ast.With):
                self._block(function, node.body, variables, control)
            elif isinstance(node, ast.Return) and node.value is not None:
                _merge(variables, {"return": self._kept(function, node.value, variables, control)})
            elif isinstance(node, ast.Assign | ast.AugAssign | ast.AnnAssign | ast.Expr) and node.value is not None:
                reads = self._value(function, node.value, variables, control)
                for name in _targets(node):
                    own = reads | (variables.get(name, frozenset()) if isinstance(node, ast.AugAssign) else frozenset())
                    variables[name] = self._note(function, node, name, own, control)

    def _value(self, function: _Function, node: ast.AST, variables: Variables, control: Sources) -> Sources:
        if isinstance(node, ast.Name):
            return variables.get(node.id, frozenset())
        if isinstance(node, ast.Attribute) and node.attr in ("dtype", "shape", "type"):
            return frozenset()
        if isinstance(node, ast.Call) and is_kernel(helper := function.callee(node.func)):
            return self._call(function, node, helper, variables, control)
        is_store = callee(node) == "store" or callee(node).startswith("atomic_")
        if is_store and isinstance(node, ast.Call):
            parts = [*node.args, *(each.value for each in node.keywords)]
            is_method = isinstance(node.func, ast.Attribute) and function.callee(node.func) is None
            parts = [node.func, *parts] if is_method else parts
            values = [
                (self._kept if at == 1 + is_method else self._value)(function, x, variables, control)
                for at, x in enumerate(parts)
            ]
            self._note(function, node, ast.unparse(node.func), frozenset().union(*values), control)
            store = function.statements[node, ast.unparse(node.func)]
            store.targets = {*(store.targets or ()), *(each for each in values[0] if isinstance(each, str))}
            return frozenset().union(*values)
        return frozenset().union(*(self._value(function, x, variables, control) for x in ast.iter_child_nodes(node)))

    def _call(
        self, function: _Function, node: ast.Call, kernel: Any, variables: Variables, control: Sources
    ) -> Sources:
        given = {**dict(zip(kernel.arg_names, node.args, strict=False)), **{x.arg: x.value for x in node.keywords}}
        inner = {str(name): self._value(function, each, variables, control) for name, each in given.items()}
        if self._depth >= _DEEPEST_CALL or self._functions.get(kernel) is function:
            return frozenset().union(*inner.values())
        if kernel not in self._functions:
            self._functions[kernel] = _Function(kernel)
        helper = function.calls[node] = self._functions[kernel]
        self._depth += 1
        self._block(helper, helper.tree.body, inner, control)
        self._depth -= 1
        return inner.get("return", frozenset())

    def _kept(self, function: _Function, node: ast.AST, variables: Variables, control: Sources) -> Sources:
        """An expression that no variable holds is logged where it stands."""
        if isinstance(node, ast.Tuple):
            return frozenset().union(*(self._kept(function, each, variables, control) for each in node.elts))
        reads = self._value(function, node, variables, control)
        is_computed = isinstance(node, ast.BinOp | ast.Call | ast.UnaryOp) and _numbered(reads)
        return self._note(function, node, ast.unparse(node), reads, control) if is_computed else reads

    def _note(self, function: _Function, node: Any, name: str, reads: Sources, control: Sources) -> Sources:
        if (node, name) not in function.statements:
            line = SourceLine(function.start.file, function.start.line + node.lineno - 1)
            self.statements.append(Statement(len(self.statements), name, line, node))
            function.statements[node, name] = self.statements[-1]
        statement = function.statements[node, name]
        statement.reads |= reads | _numbered(control)
        return (reads - _numbered(reads)) | {statement.number}


def _numbered(sources: Sources) -> Sources:
    return frozenset(each for each in sources if isinstance(each, int))


def _targets(node: ast.AST) -> list[str]:
    targets = node.targets if isinstance(node, ast.Assign) else [getattr(node, "target", ast.Pass())]
    names = (x for each in targets for x in ast.walk(each) if isinstance(x, ast.Name) and isinstance(x.ctx, ast.Store))
    return [each.id for each in names if each.id != "_"]


def _merge(variables: Variables, other: Variables) -> None:
    for name, sources in other.items():
        variables[name] = variables.get(name, frozenset()) | sources


def _spliced(text: str, splices: Iterator[tuple[Any, ...]]) -> str:
    """Columns count bytes."""
    data = text.encode()
    starts = [0, 0, *(found.end() for found in re.finditer(b"\n", data))]
    places = [(starts[a[0]] + a[1], starts[b[0]] + b[1], new.startswith(";"), new) for a, b, new in splices]
    ordered = sorted(places, reverse=True)
    return reduce(lambda old, each: old[: each[0]] + each[3].encode() + old[each[1] :], ordered, data).decode()
