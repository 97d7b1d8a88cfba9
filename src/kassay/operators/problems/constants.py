"""The sizes that a problem's source spells out, and that source with other sizes in their place."""

import ast
import copy
import re
import symtable
import types
from collections.abc import Collection, Iterable, Iterator, Mapping
from functools import cached_property
from importlib.util import decode_source
from pathlib import Path

from kassay.operators.importing import compile_file, run_module
from kassay.operators.problems.shrinking import Literals

MAKERS = ("get_inputs", "get_init_inputs")
_OPERATORS = (ast.Mult, ast.Add, ast.Sub, ast.FloorDiv, ast.LShift, ast.Pow)
_OF_BLOCKS = re.compile("block|tile|config|warp", re.IGNORECASE)
_TILES = ("dot", "make_block_ptr", "make_tensor_descriptor", "expand_dims")
_LEAST_LITERAL = 16


class Source:
    """A Python file. It runs with changed sizes but unchanged line numbers, and the file itself is never touched."""

    def __init__(self, path: Path) -> None:
        self.path = path
        compile_file(path)  # Some syntax errors show only after the parsing.
        self.tree: ast.Module = compile_file(path, ast.PyCF_ONLY_AST)

    @cached_property
    def sizes(self) -> dict[str, int]:
        """By their names, such as `batch_size`, `input_shape[1]` or `get_inputs[0]`."""
        return {name: _number(node) or 0 for name, node in _spelled_sizes(self.tree)}

    @cached_property
    def _table(self) -> symtable.SymbolTable:
        return symtable.symtable(decode_source(self.path.read_bytes()), str(self.path), "exec")

    @cached_property
    def may_run_again(self) -> bool:
        """A second run would replace the ops that it registers, and share the state of modules beside it."""
        modules = set[str]()
        for node in ast.walk(self.tree):
            if isinstance(node, ast.Import | ast.ImportFrom):
                modules.update(f"{getattr(node, 'module', None) or ''}.{each.name}".lstrip(".") for each in node.names)
        beside = (self.path.parent / name.partition(".")[0] for name in modules)
        registers = mentions([self.tree], "library") or any("library" in name.split(".") for name in modules)
        return not (registers or any(each.is_dir() or each.with_suffix(".py").is_file() for each in beside))

    def defines(self, name: str) -> bool:
        symbols = self._table.get_symbols()
        return any(each.get_name() == name and (each.is_assigned() or each.is_imported()) for each in symbols)

    def run(self, name: str, sizes: Mapping[str, int], known: Mapping[str, object] | None = None) -> types.ModuleType:
        changed = {key: size for key, size in sizes.items() if self.sizes.get(key, size) != size}
        tree = copy.deepcopy(self.tree) if changed else self.tree
        nodes = dict(_spelled_sizes(tree))
        if changed:
            _Replacing({nodes[key]: size for key, size in changed.items()}).visit(tree)
        return run_module(compile(tree, self.path, "exec", dont_inherit=True), self.path, name, known or {})

    def read_by_models(self) -> set[str]:
        """The module's variables that anything but `get_inputs` reads, and those that they are made from."""
        scopes = (each for each in self._table.get_children() if each.get_name() != "get_inputs")
        read = {name for scope in scopes for name in _globals(scope)}
        for statement in reversed(self.tree.body):
            if not isinstance(statement, ast.FunctionDef | ast.ClassDef) and read & _names(statement, ast.Store):
                read |= _names(statement, ast.Load)
        return read


class _Replacing(ast.NodeTransformer):
    def __init__(self, numbers: Mapping[ast.expr, int]) -> None:
        self._numbers = numbers

    def visit(self, node: ast.AST) -> ast.AST:
        if isinstance(node, ast.expr) and node in self._numbers:
            return ast.copy_location(ast.Constant(self._numbers[node]), node)
        return self.generic_visit(node)


def mentions(trees: Iterable[ast.Module], name: str) -> bool:
    """As a variable or an attribute."""
    nodes = (node for tree in trees for node in ast.walk(tree) if isinstance(node, ast.Name | ast.Attribute))
    return any((node.id if isinstance(node, ast.Name) else node.attr) == name for node in nodes)


def variable_of(size: str) -> str:
    return size.partition("[")[0]


def _spelled_sizes(tree: ast.Module) -> Iterator[tuple[str, ast.expr]]:
    """Where a name comes twice, the later one counts."""
    for statement in tree.body:
        if isinstance(statement, ast.Assign):
            yield from (pair for target in statement.targets for pair in _bound(target, statement.value))
        elif isinstance(statement, ast.AnnAssign) and statement.value is not None:
            yield from _bound(statement.target, statement.value)
        elif isinstance(statement, ast.FunctionDef) and statement.name in MAKERS:
            large = (node for node in _numbers(statement) if (_number(node) or 0) >= _LEAST_LITERAL)
            yield from ((f"{statement.name}[{index}]", node) for index, node in enumerate(large))


def _bound(target: ast.expr, value: ast.expr) -> Iterator[tuple[str, ast.expr]]:
    if isinstance(target, ast.Name) and _number(value) is not None:
        yield target.id, value
    elif isinstance(target, ast.Name) and isinstance(value, ast.Tuple | ast.List):
        yield from ((f"{target.id}[{index}]", node) for index, node in enumerate(_numbers(value)))
    elif isinstance(target, ast.Tuple | ast.List) and isinstance(value, ast.Tuple | ast.List):
        yield from (pair for each in zip(target.elts, value.elts, strict=False) for pair in _bound(*each))


def _numbers(node: ast.AST) -> Iterator[ast.expr]:
    if isinstance(node, ast.expr) and _number(node) is not None:
        yield node
    elif not isinstance(node, ast.UnaryOp):
        yield from (found for child in ast.iter_child_nodes(node) for found in _numbers(child))


def _number(node: ast.expr) -> int | None:
    """The value of a whole number that is written out, such as `4096` or `2 * 2**11`."""
    if isinstance(node, ast.Constant):
        return node.value if type(node.value) is int else None
    if not (isinstance(node, ast.BinOp) and isinstance(node.op, _OPERATORS)):
        return None
    left, right = _number(node.left), _number(node.right)
    if left is None or right is None or right < 1 or (isinstance(node.op, ast.Pow | ast.LShift) and right > 64):
        return None
    return eval(ast.unparse(node))


def _names(node: ast.AST, context: type[ast.expr_context]) -> set[str]:
    return {each.id for each in ast.walk(node) if isinstance(each, ast.Name) and isinstance(each.ctx, context)}


def _globals(table: symtable.SymbolTable) -> Iterator[str]:
    yield from (each.get_name() for each in table.get_symbols() if each.is_global() and each.is_referenced())
    for child in table.get_children():
        yield from _globals(child)


def literals_of(trees: Iterable[ast.Module], ignored: Collection[str] = ()) -> Literals:
    """`ignored` names the top-level functions, classes and variables that belong to the problem."""
    found: dict[bool, set[int]] = {True: set(), False: set()}

    def visit(node: ast.AST, of_blocks: bool) -> None:
        if isinstance(node, ast.expr) and (number := _number(node)) is not None:
            found[of_blocks].update([number] * (number >= _LEAST_LITERAL))
            return
        for child in ast.iter_child_nodes(node):
            visit(child, of_blocks or bool(_OF_BLOCKS.search(_caption(node, child))))

    def is_ignored(statement: ast.stmt) -> bool:
        defined = {statement.name} if hasattr(statement, "name") else _names(statement, ast.Store)
        return bool(defined) and defined <= set(ignored)

    statements = [each for tree in trees for each in tree.body if not is_ignored(each)]
    for statement in statements:
        visit(statement, False)
    has_tiles = any(_makes_tile(node) for statement in statements for node in ast.walk(statement))
    return Literals(blocks=found[True], others=found[False] - found[True], has_tiles=has_tiles)


def _caption(node: ast.AST, child: ast.AST) -> str:
    """What the source calls the value of `child`."""
    if isinstance(node, ast.Assign | ast.AnnAssign):
        return ast.unparse(node.targets[0] if isinstance(node, ast.Assign) else node.target)
    if isinstance(node, ast.keyword):
        return node.arg or ""
    if isinstance(node, ast.arguments):
        defaults = dict(zip(node.defaults[::-1], node.args[::-1], strict=False))
        return defaults[child].arg if isinstance(child, ast.expr) and child in defaults else ""
    if isinstance(node, ast.Dict | ast.ListComp) or (isinstance(node, ast.Call) and child is not node.func):
        parts = node.keys if isinstance(node, ast.Dict) else [node.elt if isinstance(node, ast.ListComp) else node.func]
        return " ".join(ast.unparse(part) for part in parts if part is not None)
    return ""


def _makes_tile(node: ast.AST) -> bool:
    if isinstance(node, ast.Subscript) and isinstance(node.slice, ast.Tuple):
        return any(isinstance(each, ast.Constant) and each.value is None for each in node.slice.elts)
    return isinstance(node, ast.Attribute) and node.attr in _TILES
