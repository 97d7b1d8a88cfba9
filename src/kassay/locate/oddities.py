"""Leads in the source itself: what right code seldom does, and the lines that leave no op behind."""

import ast
from collections.abc import Iterator

from kassay.locate import source
from kassay.locate.edits import callee
from kassay.locate.scores import Scores
from kassay.results import SourceLine

_ANY_LINE = 0.05
_HOST_LINES: dict[type, float] = {ast.Return: 0.1, ast.If: 0.4}
"""A branch that was not taken leaves no trace."""
_ODD, _UNUSED = 1.1, 0.7

Oddity = tuple[ast.stmt | ast.expr, float, str]
"""Where it is, its score, and the remark on it."""


def rank_source(scores: Scores) -> dict[SourceLine, str]:
    """Call it last. It also gives each line that ran a small score. The result is the remarks on odd lines."""
    ops = [op for kernel in scores.tape.launches for op in kernel.body.walk()]
    for op in ops:
        scores.ops[op] = max(scores.ops[op], _ANY_LINE)
    in_kernels = {
        (line.file, source.function_at(line)) for line in {each for op in ops for each in (op.line, *op.callers)}
    }
    on_host = {(line.file, source.function_at(line)) for line in scores.tape.variables}
    known = {source.start_of(line): score for line, score in scores.lines().items()}
    remarks = {}
    for file, function in in_kernels | on_host:
        if function is None:
            continue
        table = scores.host if (file, function) in on_host else scores.silent
        statements = sorted(_statements(function), key=lambda each: each.lineno)
        for statement in statements:
            line = SourceLine(file, statement.lineno)
            if table is scores.host:
                table[line] = max(table[line], _HOST_LINES.get(type(statement), _ANY_LINE))
            elif line not in known and isinstance(statement, ast.Assign):  # Such as `a = b`.
                names = source.names_in(source.own_nodes(statement), ast.Store)
                users = (each for each in statements if names & _reads(each) and each.lineno > line.line)
                table[line] = 0.95 * max((known.get(SourceLine(file, each.lineno), 0.0) for each in users), default=0.0)
            elif isinstance(statement, ast.Return) and statement.value is not None and line not in known:
                makers = (each for each in statements if _writes(each) & _reads(statement))
                table[line] = 1.01 * max(
                    (known.get(SourceLine(file, each.lineno), 0.0) for each in makers), default=0.0
                )
        for node, score, remark in (
            *_lost_values(function, statements),
            *_crossed_arguments(file, statements),
            *(_omissions(function, statements) if table is scores.silent else ()),
        ):
            table[line := SourceLine(file, node.lineno)] = max(table[SourceLine(file, node.lineno)], score)
            remarks[line] = remark
    return remarks


def _statements(node: ast.AST) -> list[ast.stmt]:
    return [
        each
        for each in ast.walk(node)
        if isinstance(each, ast.stmt) and not isinstance(each, source.Function | ast.Pass)
    ]


def _reads(statement: ast.stmt) -> set[str]:
    updated = source.own_nodes(statement.target) if isinstance(statement, ast.AugAssign) else ()
    return source.names_in(source.own_nodes(statement)) | source.names_in(updated, ast.Store)


def _writes(statement: ast.stmt) -> set[str]:
    if not isinstance(statement, ast.Assign | ast.AugAssign):
        return set()
    names = source.names_in(source.own_nodes(statement), ast.Store)
    return {name for name in names if name.isidentifier() and not name.startswith("_")}


def _lost_values(function: source.Function, statements: list[ast.stmt]) -> Iterator[Oddity]:
    loops = [each for each in statements if isinstance(each, ast.For | ast.While)]
    blocks = [function.body, *(getattr(each, part, []) for each in statements for part in ("body", "orelse"))]
    for position, statement in enumerate(statements):
        around = [_statements(loop) for loop in loops if statement in ast.walk(loop)]
        for name in _writes(statement):
            later = [each for each in statements[position + 1 :] if name in _reads(each) | _writes(each)]
            in_loop = any(name in _reads(each) for loop in around for each in loop)
            if not later and not in_loop and len(_writes(statement)) == 1:
                yield statement, _UNUSED, f"{name} is never used"
            elif (
                later
                and name not in _reads(later[0])
                and any(later[0] in x and any(statement in ast.walk(y) for y in x) for x in blocks)
            ):
                yield later[0], _ODD, f"overwrites {name}, whose value from line {statement.lineno} was never used"
            elif later and around and not in_loop and statement in getattr(around[-1][0], "body", ()):
                yield statement, _ODD, f"each turn of the loop overwrites {name}, so only the last one counts"


def _omissions(function: source.Function, statements: list[ast.stmt]) -> Iterator[Oddity]:
    """A line that is missing has no place, so the last line of its loop or its kernel stands for it."""
    for loop in (each for each in statements if isinstance(each, ast.For | ast.While)):
        inside = sorted(_statements(loop), key=lambda each: each.lineno)
        moving = source.names_in(ast.walk(loop), ast.Store)
        for call in (each for each in ast.walk(loop) if isinstance(each, ast.Call) and each.args):
            names = source.names_in(ast.walk(call.args[0]))
            if callee(call) == "load" and isinstance(call.args[0], ast.Name) and names.isdisjoint(moving):
                yield inside[-1], _ODD, f"the loop never moves {call.args[0].id}"
        for start in (each for each in statements if each.lineno < loop.lineno and _is_first_value(each)):
            for name in _writes(start) & source.names_in(ast.walk(function)):
                if not any(name in _writes(each) for each in statements if each is not start):
                    yield inside[-1], _ODD, f"the loop never updates {name}"
    for name in sorted(source.unused_names(function) & {each.arg for each in function.args.args}):
        if name.endswith("ptr") and statements:
            yield statements[-1], _ODD, f"the kernel never uses {name}"


def _is_first_value(statement: ast.stmt) -> bool:
    """Such as that of a sum or of a running maximum."""
    text = ast.unparse(statement.value) if isinstance(statement, ast.Assign) else ""
    return (
        text == "0.0"
        or text.startswith("tl.zeros(")
        or (text.startswith(("tl.full(", "float(", "-float(")) and "inf" in text)
    )


def _crossed_arguments(file: str, statements: list[ast.stmt]) -> Iterator[Oddity]:
    """Two variables that stand in each other's places, going by their names."""
    defined = {each.name: each for each in source.tree_of(file).body if isinstance(each, source.Function)}
    for node in (node for statement in statements for node in source.own_nodes(statement)):
        if isinstance(node, ast.Call) and not any(isinstance(each, ast.Starred) for each in node.args):
            called = defined.get(
                getattr(node.func.value if isinstance(node.func, ast.Subscript) else node.func, "id", "")
            )
            places, values = [each.arg for each in called.args.args] if called else [], node.args
        elif isinstance(node, ast.Assign) and isinstance(node.targets[0], ast.Tuple):
            places, values = [getattr(each, "id", "") for each in node.targets[0].elts], getattr(node.value, "elts", [])
            values = [each for each in values if isinstance(each, ast.Call)]  # A plain swap is meant.
        else:
            continue
        stems = [_stem(place) for place in places]
        given = [_stem(_root(value)) for value in values]
        for place, stem, value, name in zip(places, stems, values, given, strict=False):
            if name and name != stem and name in stems and (stem in given or given.count(name) > 1):
                yield value, _ODD if stem in given else _UNUSED, f"{_root(value)} stands where {place} is expected"


def _root(node: ast.expr) -> str:
    """`x` of `x` and of `x.contiguous()`."""
    if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute) and node.func.attr == "contiguous":
        return _root(node.func.value)
    return node.id if isinstance(node, ast.Name) else ""


def _stem(name: str) -> str:
    return name.lower().removesuffix("_ptr")
