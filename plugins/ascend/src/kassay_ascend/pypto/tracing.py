"""Watch pypto build a kernel's graph: note each op, and copy the chosen ones into checkpoint tensors.

Ops are met as they are called, so nested expressions, helper functions and reused names need nothing of their own.
"""

import functools
import inspect
import itertools
import sys
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from types import FrameType
from typing import Any
from unittest.mock import patch

import pypto

from kassay.plugin.languages import Role
from kassay_ascend.pypto.graph import Key, Node, Slab, Span
from kassay_ascend.pypto.interpreter import Launch, is_users
from kassay_ascend.pypto.symbols import evaluate

_OP_MODULES = ("pypto.op.", "pypto.operation", "pypto.operator")
_PICKING = ("view", "__getitem__")
_PARSER_NODES = {
    "_assign_target": "target",
    "_visit_aug_assign": "node",
    "_visit_for": "node",
    "_try_nested_call": "node",
}
"""The parser's own frames that stand for the user's text, and the variable that has its node."""
_UNKNOWN_PASSES, _MOST_PASSES = 64, 2**16


@dataclass
class _Loop:
    key: Key
    repeat: int = 0
    most: int = 1
    passes: list[dict[str, int]] = field(default_factory=lambda: [{}])
    """The indices of this loop and those around it, in every pass."""
    number: Any = 0
    """Of the pass, as a symbolic scalar."""
    seen: Counter[Key] = field(default_factory=Counter)


@dataclass
class _Variable:
    """One tensor of the kernel. Each write and each read is an op with its loops."""

    loops: tuple[Key, ...]
    argument: str = ""
    is_blank: bool = True
    """Whether no op made it. It is then first met in a loop, and is taken to come from just outside that."""
    writes: list[tuple[Key, tuple[Key, ...]]] = field(default_factory=list)
    reads: list[tuple[Key, tuple[Key, ...]]] = field(default_factory=list)


class Tracer:
    def __init__(self, launch: Launch, slabs: Sequence[Slab], files: Mapping[str, str]) -> None:
        """The first tensors of `launch` are for `slabs`. `files` has the original of each copy."""
        self._launch, self._slabs, self._files = launch, slabs, files
        self._nodes: dict[Key, Node] = {}
        self._loops = [_Loop(())]
        self._is_inside = False

    def __call__(self, go: Callable[[], None]) -> dict[Key, Node]:
        self._top = sys._getframe()
        with self._patched():
            go()
        return self._nodes

    @contextmanager
    def _patched(self) -> Iterator[None]:
        functions = {name: each for name, each in vars(pypto).items() if inspect.isfunction(each)}
        ops = {
            each: self._traced(each, name)
            for name, each in functions.items()
            if each.__module__.startswith(_OP_MODULES)
        }
        ops[pypto.loop] = functools.partial(self._loop, pypto.loop)
        methods = {
            name: each
            for name, each in vars(pypto.Tensor).items()
            if hasattr(each, "__wrapped__") and inspect.isfunction(each)
        }
        kernel, function = self._launch.kernel, pypto.function
        spaces = (
            vars(pypto),
            vars(pypto._controller),
            kernel._original_func.__globals__,
            kernel._captured_locals or {},
        )
        with ExitStack() as stack:
            for space in spaces:
                for name, each in list(space.items()):
                    if inspect.isfunction(each) and each in ops:
                        space[name] = ops[each]
                        stack.callback(space.__setitem__, name, each)
            for name, method in (*methods.items(), ("move", pypto.Tensor.move)):
                stack.enter_context(patch.object(pypto.Tensor, name, self._traced(method, name, is_method=True)))
            stack.enter_context(patch.object(pypto, "function", lambda name, *x: function(name, *self._begin(x))))
            yield

    def _begin(self, tensors: Sequence[Any]) -> Sequence[Any]:
        self._checkpoints = dict(zip(self._slabs, tensors, strict=False))
        self._arguments = {f"ARG_{ours.name}": x for ours, x in zip(tensors, self._launch.tensors, strict=True)}
        for tensor in tensors:
            tensor._kassay_variable = _Variable((), tensor.name)
        return tensors

    def _loop(self, loop: Callable[..., Iterator[Any]], *bounds: Any, **options: Any) -> Iterator[Any]:
        start, stop, step = pypto._controller._get_loop_range(*bounds)
        outer, key = self._loops[-1], self._spans(sys._getframe(1))
        ranges: list[Any] = [
            [evaluate(x, self._arguments | names) for x in (start, stop, step)] for names in outer.passes
        ]
        known = [
            (names, range(*each))
            for names, each in zip(outer.passes, ranges, strict=True)
            if None not in each and each[2]
        ]
        is_known = len(known) == len(ranges) > 0
        most = max(1, *(len(each) for _, each in known)) if is_known else _UNKNOWN_PASSES
        outer.seen[key] += 1
        passes = None
        for index in loop(*bounds, **options):
            if passes is None:
                name = str(index).strip("()").partition("+")[0]
                every = (names | {name: value} for names, each in known for value in each) if is_known else outer.passes
                passes = list(itertools.islice(every, _MOST_PASSES))
            number = ((index - start) // step).min(most - 1)
            self._loops.append(_Loop(key, outer.seen[key] - 1, most, passes, number))
            yield index
            self._loops.pop()

    def _traced(self, function: Callable[..., Any], name: str, *, is_method: bool = False) -> Callable[..., Any]:
        @functools.wraps(function)
        def traced(*args: Any, **kwargs: Any) -> Any:
            if self._is_inside or not (key := self._spans(sys._getframe(1))):
                return function(*args, **kwargs)
            self._is_inside = True
            try:
                given = _tensors([*args, *kwargs.values()])
                if name in ("move", "__setitem__", "assemble", "scatter_update") or name.rstrip("_") + "_" == name:
                    at = -1 if name == "assemble" and not is_method else 0
                    target = given.pop(at)
                    self._store(key, target, given, is_copy=name in ("move", "__setitem__", "assemble"))
                    return function(*args, **kwargs)
                result = function(*args, **kwargs)
                for number, tensor in enumerate(
                    each for each in _tensors([result]) if not any(each is x for x in given)
                ):
                    self._make((*key, number), Role.PICKS if name in _PICKING else Role.COMPUTES, given, tensor, tensor)
                    self._variable(tensor).is_blank = False
                return result
            finally:
                self._is_inside = False

        return traced

    def _store(self, key: Key, target: Any, given: list[Any], *, is_copy: bool) -> None:
        variable = self._variable(target)
        if not variable.argument:
            self._make((*key, 0), Role.COPIES, given if is_copy else [target, *given], target, *given[: int(is_copy)])
            self._nodes[(*key, 0)].scope = max(len(variable.loops) - variable.is_blank, 0)
            return
        result = (Role.RESULT, variable.argument)
        earlier = self._nodes.pop(result, None)  # It stands where its last store does.
        node = self._node(result, Role.RESULT, key, given)
        node.name = variable.argument
        if earlier is not None:
            node.operands |= earlier.operands
            node.related[:0] = [earlier.span.start, *earlier.related] if earlier.span else []
        self._write(variable, result)

    def _make(self, key: Key, role: Role, given: list[Any], target: Any, value: Any = None) -> None:
        node = self._node(key, role, key[:-1], given)
        self._write(self._variable(target), key)
        if value is not None and (slab := self._slab(key, value)) is not None:
            node.slabs[slab] = None
            if slab in self._checkpoints:
                self._copy(value, slab)

    def _node(self, key: Key, role: Role, spans: Any, given: list[Any]) -> Node:
        variables, loops = [self._variable(tensor) for tensor in given], self._loop_keys
        for variable in variables:
            if variable.argument and not variable.writes:
                self._nodes.setdefault(
                    own := (Role.INPUT, variable.argument), Node(Role.INPUT, None, variable.argument)
                )
                variable.writes.append((own, ()))
        headers: list[Any] = [each[0] for each in reversed(loops)]
        node = self._nodes.setdefault(key, Node(role, spans[0], related=[x.start for x in (*headers, *spans[1:])]))
        for variable in variables:
            variable.reads.append((key, loops))
            for writer, its_loops in variable.writes:
                node.operands.add(writer)
                self._nodes.get(writer, node).leaves_loop |= its_loops != loops[: len(its_loops)]
        return node

    def _write(self, variable: _Variable, key: Key) -> None:
        """What read the variable earlier in a loop that it outlives reads this in the next pass."""
        loops, depth = self._loop_keys, len(variable.loops)
        variable.writes.append((key, loops))
        for reader, its_loops in variable.reads:
            if len(loops) > depth and its_loops[: depth + 1] == loops[: depth + 1] and reader in self._nodes:
                self._nodes[reader].operands.add(key)

    def _variable(self, tensor: Any) -> _Variable:
        """Kept on the tensor, since pypto goes by how long its tensors live."""
        return vars(tensor).setdefault("_kassay_variable", _Variable(self._loop_keys))

    @property
    def _users_loops(self) -> list[_Loop]:
        return [loop for loop in self._loops if loop.key]

    @property
    def _loop_keys(self) -> tuple[Key, ...]:
        return tuple(loop.key for loop in self._users_loops)

    def _slab(self, key: Key, value: Any) -> Slab | None:
        seen, loops = self._loops[-1].seen, self._users_loops
        seen[key] += 1
        sizes = zip(value.base().GetShape(), value.valid_shape or value.shape, strict=True)
        tile: list[Any] = [size if size >= 0 else evaluate(valid, self._arguments) for size, valid in sizes]
        if not tile or not all(tile):
            return None
        repeats = (*(loop.repeat for loop in loops), seen[key] - 1)
        return Slab(key, repeats, tuple(loop.most for loop in loops), tuple(tile), value.dtype.name)

    def _copy(self, value: Any, slab: Slab) -> None:
        """`assemble` wants one dtype on both sides, a target that no other op writes, and tile shapes of its rank."""
        slot = 0
        for loop in self._users_loops:
            slot = slot * loop.most + loop.number
        before = list(pypto.get_vec_tile_shapes())
        if len(before) != len(slab.tile):
            pypto.set_vec_tile_shapes(*[1] * (len(slab.tile) - 2), *[32, 64][-len(slab.tile) :])
        pypto.assemble(value, [slot * slab.tile[0], *[0] * (len(slab.tile) - 1)], self._checkpoints[slab])
        if before and len(before) != len(slab.tile):
            pypto.set_vec_tile_shapes(*before)

    def _spans(self, frame: FrameType | None) -> tuple[Span, ...]:
        """Where the user's text calls what is running, the innermost first."""
        spans = []
        while frame is not None and frame is not self._top:
            code = frame.f_code
            if is_users(code.co_filename):
                line, end_line, column, end_column = next(
                    itertools.islice(code.co_positions(), frame.f_lasti // 2, None)
                )
                file, place = code.co_filename, (line or 0, column or 0, end_line or 0, end_column or 0)
                spans.append(Span(self._files.get(file, file), *place))
            elif code.co_name in _PARSER_NODES and (not spans or code.co_name == "_try_nested_call"):
                scope = frame.f_locals
                node, file = (
                    scope[_PARSER_NODES[code.co_name]],
                    scope.get("old_diag", scope["self"].diag).source.source_name,
                )
                place = (node.lineno, node.col_offset, node.end_lineno, node.end_col_offset)
                spans.append(Span(self._files.get(file, file), *place))
            frame = frame.f_back
        return tuple(spans)


def _tensors(values: Sequence[Any]) -> list[Any]:
    found = []
    for value in values:
        if isinstance(value, pypto.Tensor):
            found.append(value)
        elif isinstance(value, list | tuple | dict):
            found += _tensors(list(value.values() if isinstance(value, dict) else value))
        elif isinstance(value, slice):
            found += _tensors([value.stop])
    return found
