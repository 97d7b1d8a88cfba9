"""The mutation operators. Each looks at one node of a function and yields what an author might have written instead."""

import ast
import copy
import difflib
import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class Site:
    """A node, and what is known where it stands."""

    node: ast.AST
    parent: ast.AST
    in_kernel: bool
    names: tuple[str, ...]
    """The variables that are bound before its statement."""
    data: frozenset[str]
    """The variables of a kernel that come from loaded values, as opposed to sizes and indices."""


Change = tuple[ast.AST, ast.AST]
"""A node of the file, and its replacement."""
Changes = Iterator[Change]

_OPERATORS: dict[type, tuple[type, ...]] = {
    ast.Add: (ast.Sub,),
    ast.Sub: (ast.Add,),
    ast.Mult: (ast.Div, ast.Add),
    ast.Div: (ast.Mult,),
    ast.FloorDiv: (ast.Mod,),
    ast.Mod: (ast.FloorDiv,),
    ast.Pow: (ast.Mult,),
    ast.BitAnd: (ast.BitOr,),
}
_COMPARISONS: dict[type, tuple[type, ...]] = {
    ast.Lt: (ast.LtE,),
    ast.LtE: (ast.Lt, ast.GtE),
    ast.Gt: (ast.GtE, ast.Lt),
    ast.GtE: (ast.Gt, ast.LtE),
    ast.Eq: (ast.NotEq, ast.GtE),
    ast.NotEq: (ast.Eq,),
}
_CONFUSED = (
    ("exp", "exp2"),
    ("log", "log2"),
    ("log1p", "log"),
    ("max", "min"),
    ("max", "sum"),
    ("amax", "amin"),
    ("maximum", "minimum"),
    ("sqrt", "rsqrt"),
    ("sin", "cos"),
    ("sum", "mean"),
    ("cumsum", "cumprod"),
    ("rint", "floor"),
    ("rint", "trunc"),
    ("tanh", "erf"),
    ("sigmoid", "exp"),
    ("zeros", "empty"),
    ("zeros_like", "empty_like"),
    ("atomic_add", "store"),
    ("program_id", "num_programs"),
)
_FORGOTTEN = ("abs", "trans", "sqrt", "log")
_COMMUTATIVE = ("maximum", "minimum", "max", "min")
_TAKES_AXIS = ("program_id", "num_programs", "stride", "sum", "max", "cumsum")


def arithmetic(site: Site) -> Changes:
    if isinstance(node := site.node, ast.BinOp | ast.AugAssign):
        for operator in _OPERATORS.get(type(node.op), ()):
            yield node, _with(node, op=operator())


def comparison(site: Site) -> Changes:
    if isinstance(node := site.node, ast.Compare) and len(node.ops) == 1:
        for operator in _COMPARISONS.get(type(node.ops[0]), ()):
            yield node, _with(node, ops=[operator()])


def off_by_one(site: Site) -> Changes:
    """In a loop's bounds, an address, a limit, a slice, a grid or an index."""
    counts: list[ast.expr | None] = []
    match node := site.node:
        case ast.Call(args=args) if _called(node) == "range":
            counts += args[:2]
        case ast.Call(args=[address, *_]) if _called(node) in ("load", "store", "atomic_add"):
            counts.append(address)
        case ast.Call(func=ast.Subscript(slice=ast.Tuple(elts=grid))):
            counts += grid
        case ast.Assign(targets=[ast.Name("grid")], value=ast.Tuple(elts=grid)):
            counts += grid
        case ast.Assign(targets=[ast.Name(name)], value=ast.BinOp(op=ast.Add() | ast.Sub() | ast.Mult()) as index):
            counts += [index] if site.in_kernel and name not in site.data else []
        case ast.Compare(comparators=[ast.Name() as limit]):
            counts.append(limit)
        case ast.Slice(lower=lower, upper=upper):
            counts += [lower, upper]
    for count in filter(None, counts):
        if isinstance(count, ast.Constant):
            yield count, ast.Constant(count.value + 1)
        else:
            yield count, ast.BinOp(count, ast.Add(), ast.Constant(1))
            yield count, ast.BinOp(count, ast.Sub(), ast.Constant(1))


def slight_constant(site: Site) -> Changes:
    """Another epsilon, a constant cut to three digits, or one that is 2% off."""
    if isinstance(node := site.node, ast.Constant) and type(value := node.value) is float and 0 < value < 1e6:
        nearby = (value * 10, value * 100) if value < 1e-3 else (value * 1.02, float(f"{value:.3g}"))
        for other in nearby:
            yield node, ast.Constant(float(f"{other:.6g}"))


def gross_constant(site: Site) -> Changes:
    node, parent = site.node, site.parent
    if (isinstance(parent, ast.keyword) and parent.arg in ("other", "axis", "dim")) or _called(parent) in _TAKES_AXIS:
        return
    if _is_infinite(node):
        yield node, ast.Constant(0.0)
    elif isinstance(node, ast.Constant) and not isinstance(parent, ast.Subscript) and _called(parent) != "arange":
        if type(node.value) is bool:
            yield node, ast.Constant(not node.value)
        elif isinstance(node.value, int | float):
            yield node, ast.Constant(node.value * 2 if node.value else node.value + 1)


def wrong_variable(site: Site) -> Changes:
    """One of the three variables whose names are most alike."""
    if isinstance(node := site.node, ast.Name) and isinstance(node.ctx, ast.Load) and node.id in site.names:
        peers = [name for name in site.names if name != node.id and (name in site.data) == (node.id in site.data)]
        for name in difflib.get_close_matches(node.id, peers, n=3, cutoff=0):
            yield node, ast.Name(name)


def swapped_arguments(site: Site) -> Changes:
    match node := site.node:
        case ast.BinOp(left, ast.Sub() | ast.Div() | ast.FloorDiv(), right):
            yield node, _with(node, left=right, right=left)
        case ast.Call(args=args) if _called(node) not in (*_COMMUTATIVE, "store", "arange", "full", "atomic_add"):
            yield from _neighbours_swapped(args[1:] if _called(node) == "where" else args)
        case ast.Tuple(elts=items) if not isinstance(site.parent, ast.Subscript):
            yield from _neighbours_swapped(items)


def dropped_term(site: Site) -> Changes:
    match node := site.node:
        case ast.BinOp(left, ast.Add() | ast.Mult(), right):
            yield node, left
            yield node, right
        case ast.BinOp(left, ast.Sub() | ast.Div() | ast.FloorDiv() | ast.Mod() | ast.Pow()):
            yield node, left
        case ast.UnaryOp(ast.USub(), operand):
            yield node, operand


def lost_accumulation(site: Site) -> Changes:
    """`a += b`, or `a = a * c + b`, as `a = b`."""
    match node := site.node:
        case ast.AugAssign(target=target, value=value):
            yield node, ast.Assign([target], value, lineno=node.lineno)
        case ast.Assign(targets=[ast.Name(name)], value=ast.BinOp(left, ast.Add(), right) as value):
            if name in names_in(left):
                yield value, right
        case ast.Assign(value=ast.Call(args=[ast.Name(), ast.Call() as latest]) as value):
            if _called(value) == "maximum":
                yield value, latest


def dropped_mask(site: Site) -> Changes:
    match node := site.node:
        case ast.Call() if _keyword(node, "mask"):
            yield node, _without(node, "mask", "other")
        case ast.Call() if _keyword(node, "boundary_check"):
            yield node, _without(node, "boundary_check", "padding_option")
        case ast.Call(args=[_, kept, _]) if _called(node) == "where":
            yield node, kept
        case ast.BinOp(left, ast.BitAnd(), right):
            yield node, left
            yield node, right


def wrong_other(site: Site) -> Changes:
    """The value of the lanes that a load or a `where` masks off."""
    if not isinstance(node := site.node, ast.Call):
        return
    fill = node.args[-1] if _called(node) == "where" else _keyword(node, "other")
    if _is_infinite(fill):
        yield fill, ast.Constant(0.0)
    elif isinstance(fill, ast.Constant):
        yield fill, ast.Constant(type(fill.value)(not fill.value))
        yield fill, _code('float("-inf")')


def wrong_function(site: Site) -> Changes:
    if not isinstance(node := site.node, ast.Call):
        return
    name = _called(node)
    for other in (pair[1 - pair.index(name)] for pair in _CONFUSED if name in pair):
        yield node.func, _with(node.func, attr=other) if isinstance(node.func, ast.Attribute) else ast.Name(other)
    if name == "cdiv":
        yield node, ast.BinOp(node.args[0], ast.FloorDiv(), node.args[1])
    if name in _FORGOTTEN and len(node.args) == 1:
        yield node, node.args[0]


def wrong_axis(site: Site) -> Changes:
    """Of a reduction, a program id, a stride, a shape or a broadcast."""
    axis = None
    match node := site.node:
        case ast.keyword(arg="axis" | "dim"):
            axis = node.value
        case ast.Call(args=[*_, last]) if _called(node) in _TAKES_AXIS:
            axis = last
        case ast.Subscript(value=ast.Attribute(attr="shape")):
            axis = node.slice
        case ast.Subscript(slice=ast.Tuple(elts=[first, second])) if "None" in map(ast.unparse, (first, second)):
            yield node, _with(node, slice=ast.Tuple([second, first]))
    if axis is not None and (text := ast.unparse(axis)) in ("-1", "0", "1", "2", "3"):
        for other in {"-1": (0,), "0": (1,), "1": (0, 2)}.get(text, (int(text) - 1,)):
            yield axis, ast.Constant(other)


def deleted_statement(site: Site) -> Changes:
    """Only where no variable is left unbound."""
    node = site.node
    rebinds = isinstance(node, ast.Assign) and names_in(node.targets[0]) <= set(site.names)
    if rebinds or isinstance(node, ast.AugAssign | ast.Expr):
        yield node, ast.Pass()


def narrowed(site: Site) -> Changes:
    """A float32 buffer, cast, accumulator or intermediate value in 16 bits."""
    for dtype in ("float16", "bfloat16"):
        match node := site.node:
            case ast.Attribute(attr="float32"):
                yield node, _with(node, attr=dtype)
            # Triton does not let a loop change a variable's type, so an accumulator is cast back.
            case ast.AugAssign(target=ast.Name(name)) if name in site.data:
                total = ast.unparse(ast.BinOp(node.target, node.op, node.value))
                yield node, ast.parse(f"{name} = ({total}).to(tl.{dtype}).to(tl.float32)").body[0]
            case ast.Assign(targets=[ast.Name(name)], value=ast.BinOp() as value) if name in site.data:
                back = ".to(tl.float32)" if name in site.names else ""
                yield value, _code(f"({ast.unparse(value)}).to(tl.{dtype}){back}")


MISTAKES: dict[str, Callable[[Site], Changes]] = {
    mistake.__name__: mistake
    for mistake in (
        arithmetic,
        comparison,
        off_by_one,
        slight_constant,
        gross_constant,
        wrong_variable,
        swapped_arguments,
        dropped_term,
        lost_accumulation,
        dropped_mask,
        wrong_other,
        wrong_function,
        wrong_axis,
        deleted_statement,
        narrowed,
    )
}


def names_in(node: ast.AST) -> set[str]:
    return {each.id for each in ast.walk(node) if isinstance(each, ast.Name)}


def _code(text: str) -> ast.expr:
    return ast.parse(text, mode="eval").body


def _with(node: ast.AST, **fields: object) -> ast.AST:
    changed = copy.copy(node)
    vars(changed).update(fields)
    return changed


def _without(call: ast.Call, *names: str) -> ast.AST:
    return _with(call, keywords=[keyword for keyword in call.keywords if keyword.arg not in names])


def _keyword(call: ast.Call, name: str) -> ast.expr | None:
    return next((keyword.value for keyword in call.keywords if keyword.arg == name), None)


def _called(node: ast.AST) -> str:
    match node:
        case ast.Call(func=ast.Attribute(attr=name) | ast.Name(name)):
            return name
    return ""


def _is_infinite(node: ast.AST | None) -> bool:
    return node is not None and _called(node) == "float" and "inf" in ast.unparse(node)


def _neighbours_swapped(items: list[ast.expr]) -> Changes:
    for first, second in itertools.pairwise(items):
        pair = ast.copy_location(ast.Tuple([first, second]), first)
        yield (
            _with(pair, end_lineno=second.end_lineno, end_col_offset=second.end_col_offset),
            ast.Tuple([second, first]),
        )
