"""The user's source as syntax: the statement on a line, and the host lines that feed it."""

import ast
import linecache
from collections.abc import Callable, Iterable, Iterator
from functools import cache, lru_cache, partial

from kassay.results import SourceLine

Function = ast.FunctionDef | ast.AsyncFunctionDef
_FILES = 16


def text_of(line: SourceLine) -> str:
    return linecache.getline(line.file, line.line).rstrip("\n")


def tree_of(file: str) -> ast.Module:
    return _parsed("".join(linecache.getlines(file)))


@lru_cache(maxsize=_FILES)
def _parsed(text: str) -> ast.Module:
    try:
        return ast.parse(text)
    except SyntaxError:  # A notebook's cell, or a file that has changed since it was imported.
        return ast.Module([], [])


def enclosing(line: SourceLine) -> tuple[ast.stmt, ...]:
    """The statements that hold a line, the outermost first."""
    return _holder(tree_of(line.file))(line.line)


@lru_cache(maxsize=_FILES)
def _holder(tree: ast.Module) -> Callable[[int], tuple[ast.stmt, ...]]:
    """A cache for each tree, so that a sweep does not keep the trees of all its files."""
    return cache(partial(_holding, tree))


def _holding(node: ast.AST, number: int) -> tuple[ast.stmt, ...]:
    inner = (each for each in _statements_in(node) if _first_line(each) <= number <= (each.end_lineno or 0))
    return next(((each, *_holding(each, number)) for each in inner), ())


def _statements_in(node: ast.AST) -> Iterator[ast.stmt]:
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.stmt):
            yield child
        elif isinstance(child, ast.ExceptHandler | ast.match_case):
            yield from _statements_in(child)


def _first_line(statement: ast.stmt) -> int:
    return min([statement.lineno, *(each.lineno for each in getattr(statement, "decorator_list", ()))])


def statement_at(line: SourceLine) -> ast.stmt | None:
    return next(reversed(enclosing(line)), None)


def start_of(line: SourceLine) -> SourceLine:
    """The first line of the statement on a line."""
    statement = statement_at(line)
    return line if statement is None or isinstance(statement, Function) else SourceLine(line.file, statement.lineno)


def function_at(line: SourceLine) -> Function | None:
    return next((each for each in reversed(enclosing(line)) if isinstance(each, Function)), None)


@lru_cache(maxsize=4096)
def own_nodes(statement: ast.AST) -> tuple[ast.AST, ...]:
    """A statement and its expressions, without the statements of its body."""
    children = (each for each in ast.iter_child_nodes(statement) if not isinstance(each, ast.stmt))
    return statement, *(node for child in children for node in own_nodes(child))


def names_in(nodes: Iterable[ast.AST], context: type[ast.expr_context] = ast.Load) -> set[str]:
    """The variables that are read, or else written. `ctx.scale` counts as one."""
    names = set()
    for node in nodes:
        if isinstance(node, ast.Name) and isinstance(node.ctx, context):
            names.add(node.id)
        elif isinstance(node, ast.Attribute) and isinstance(node.ctx, context) and isinstance(node.value, ast.Name):
            names.add(f"{node.value.id}.{node.attr}")
    return names


def unused_names(function: Function) -> set[str]:
    """The parameters and variables that a function never reads."""
    made = names_in(ast.walk(function), ast.Store) | {
        each.arg for each in ast.walk(function) if isinstance(each, ast.arg)
    }
    return {name for name in made - names_in(ast.walk(function)) if name.isidentifier() and name[0] != "_"}


def assignments(name: str, line: SourceLine) -> list[SourceLine]:
    """The statements that may have given a name the value that it has on a line."""
    around = [each for each in enclosing(line) if isinstance(each, ast.ClassDef if "." in name else Function)]
    for scope in (*reversed(around), tree_of(line.file)):
        found = [SourceLine(line.file, number) for number, names in _stores(scope) if name in names]
        if found or is_parameter(name, line):
            is_local = isinstance(scope, Function)
            return [each for each in found if each.line < line.line or not is_local]
    return []


@lru_cache(maxsize=256)
def _stores(scope: ast.AST) -> list[tuple[int, set[str]]]:
    nodes = scope.body if isinstance(scope, ast.Module) else ast.walk(scope)
    return [(each.lineno, names_in(own_nodes(each), ast.Store)) for each in nodes if isinstance(each, ast.stmt)]


def is_parameter(name: str, line: SourceLine) -> bool:
    function = function_at(line)
    return function is not None and any(
        each.arg == name for each in ast.walk(function.args) if isinstance(each, ast.arg)
    )


def default_of(name: str, line: SourceLine) -> SourceLine | None:
    """The line of a parameter's default value."""
    if (function := function_at(line)) is None:
        return None
    signature = function.args
    pairs = (
        *zip(signature.args[::-1], signature.defaults[::-1], strict=False),
        *zip(signature.kwonlyargs, signature.kw_defaults, strict=True),
    )
    return next((SourceLine(line.file, value.lineno) for each, value in pairs if value and each.arg == name), None)


def launch_part(launch: SourceLine, kernel: SourceLine, parameter: str | None) -> ast.expr | None:
    """What a launch passes for one of a kernel's parameters, or with None its grid."""
    statement, function = statement_at(launch), function_at(kernel)
    for node in own_nodes(statement) if statement and function else ():
        if isinstance(node, ast.Call) and isinstance(node.func, ast.Subscript) and function is not None:
            given = dict(zip((each.arg for each in function.args.args), node.args, strict=False))
            if any(isinstance(each, ast.Starred) for each in node.args):
                given = {}
            given |= {each.arg: each.value for each in node.keywords if each.arg}
            return node.func.slice if parameter is None else given.get(parameter, node)
    return None
