"""Every single-line mutant of an operator file's op. A mutant keeps the line numbers of its original."""

import ast
from collections.abc import Iterator
from dataclasses import dataclass

from mistakes import MISTAKES, Site, names_in

_NOT_THE_OP = ("golden", "make_cases", "input_factory")
_SETTINGS = ("DTYPE", "GRADIENTS", "OVERWRITES", "DOMAIN", "OPERATOR_NAME")
_DATA_SOURCES = ("tl.load(", "tl.zeros(", "tl.full(", "tl.dot(", "tl.sum(", "tl.exp")


@dataclass(frozen=True, kw_only=True)
class Edit:
    """One mistake, as a replacement of `source[start:stop]`."""

    mistake: str
    in_kernel: bool
    line: int
    first_line: int
    last_line: int
    """The lines of the statement, or of its header if it is a loop or a branch."""
    start: int
    stop: int
    old: str
    new: str

    def apply(self, source: str) -> str:
        return source[: self.start] + self.new + source[self.stop :]

    def __str__(self) -> str:
        return f"{' '.join(self.old.split())} -> {' '.join(self.new.split())}"


def edits_of(source: str) -> list[Edit]:
    """The distinct edits, in the order of the file. `source` must be ASCII, since `ast` counts columns in bytes."""
    line_starts = [0, 0]
    for line in source.splitlines(keepends=True):
        line_starts.append(line_starts[-1] + len(line))
    edits: dict[str, Edit] = {}
    for statement, site in _sites(ast.parse(source)):
        for mistake, changes in MISTAKES.items():
            for old, new in changes(site):
                if ast.unparse(old) == ast.unparse(new):
                    continue
                start, stop = line_starts[old.lineno] + old.col_offset, line_starts[old.end_lineno] + old.end_col_offset
                edit = Edit(
                    mistake=mistake,
                    in_kernel=site.in_kernel,
                    line=old.lineno,
                    first_line=statement.lineno,
                    last_line=_header(statement).end_lineno,
                    start=start,
                    stop=stop,
                    old=source[start:stop],
                    new=_spelling(new, source, start, stop, statement, line_starts),
                )
                edits.setdefault(edit.apply(source), edit)
    return list(edits.values())


def _spelling(new: ast.AST, source: str, start: int, stop: int, statement: ast.stmt, line_starts: list[int]) -> str:
    """The text of `new`, with as many lines as what it replaces, and in brackets only if it needs them."""
    text, breaks = ast.unparse(new).replace("'", '"'), "\n" * source.count("\n", start, stop)
    if isinstance(new, ast.stmt):
        return text + breaks
    if isinstance(new, ast.Tuple):  # Two neighbours in a list of arguments or items.
        return text[1:-1] + breaks
    if breaks:
        return f"{text[:-1]}{breaks})" if isinstance(new, ast.Call) else f"({text}{breaks})"
    before = source[line_starts[statement.lineno] + statement.col_offset : start]
    after = source[stop : line_starts[statement.end_lineno + 1]]
    try:
        same = ast.dump(ast.parse(before + text + after)) == ast.dump(ast.parse(f"{before}({text}){after}"))
    except SyntaxError:
        same = False
    return text if same else f"({text})"


def _sites(module: ast.Module) -> Iterator[tuple[ast.stmt, Site]]:
    assigned = {name for each in module.body if isinstance(each, ast.Assign) for name in names_in(each.targets[0])}
    for function in _functions_of_op(module):
        in_kernel = any(ast.unparse(decorator) == "triton.jit" for decorator in function.decorator_list)
        names = [parameter.arg for parameter in function.args.args]
        names += [] if in_kernel else sorted(assigned.difference(_SETTINGS))
        data = _data_in(function) if in_kernel else frozenset()
        for statement in _statements(function.body):
            for parent, node in _with_parents(statement, _header(statement)):
                yield statement, Site(node=node, parent=parent, in_kernel=in_kernel, names=tuple(names), data=data)
            names += sorted(_bound_by(statement).difference(names))


def _functions_of_op(module: ast.Module) -> Iterator[ast.FunctionDef]:
    """The functions and methods that the op can reach, which leaves out the helpers of the golden and the inputs."""
    defined = {each.name: each for each in module.body if isinstance(each, ast.FunctionDef | ast.ClassDef)}
    reached: set[str] = set()
    found = {"custom_op", "build_plan"} & defined.keys()
    while found:
        reached |= found
        found = {name for each in found for name in names_in(defined[each]) & defined.keys()} - {*reached, *_NOT_THE_OP}
    for name, definition in defined.items():
        members = definition.body if isinstance(definition, ast.ClassDef) else [definition]
        yield from (member for member in members if name in reached and isinstance(member, ast.FunctionDef))


def _statements(body: list[ast.stmt]) -> Iterator[ast.stmt]:
    for statement in body:
        if not isinstance(statement, ast.Assert | ast.FunctionDef):
            yield statement
        yield from _statements([*getattr(statement, "body", ()), *getattr(statement, "orelse", ())])


def _header(statement: ast.stmt) -> ast.AST:
    """The part of a statement that is not another statement."""
    match statement:
        case ast.For(iter=header) | ast.If(test=header) | ast.While(test=header):
            return header
    return statement


def _with_parents(parent: ast.AST, node: ast.AST) -> Iterator[tuple[ast.AST, ast.AST]]:
    yield parent, node
    for child in ast.iter_child_nodes(node):
        yield from _with_parents(node, child)


def _bound_by(statement: ast.stmt) -> set[str]:
    nodes = ast.walk(statement.target if isinstance(statement, ast.For) else _header(statement))
    return {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}


def _data_in(kernel: ast.FunctionDef) -> frozenset[str]:
    data: set[str] = set()
    for statement in _statements(kernel.body):
        if isinstance(statement, ast.Assign | ast.AugAssign):
            text = ast.unparse(statement.value)
            if names_in(statement.value) & data or any(source in text for source in _DATA_SOURCES):
                data |= _bound_by(statement)
    return frozenset(data)
