"""Run the user's functions with one line edited. Their files are never touched."""

import gc
import linecache
import sys
import warnings
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cached_property
from types import CodeType, FunctionType
from typing import Any

from kassay.locate import source
from kassay.results import Edit, SourceLine


class Inapplicable(Exception):
    """The edit is not valid Python, or its line is not in a function that is alive."""


class Patcher:
    @cached_property
    def _objects(self) -> list[object]:
        return gc.get_objects()

    @cached_property
    def _functions(self) -> dict[SourceLine, list[FunctionType]]:
        functions = defaultdict(list)
        for each in self._objects:
            if type(each) is FunctionType:
                functions[_start_of(each.__code__)].append(each)
        return functions

    @cached_property
    def _kernels(self) -> list[Any]:
        if "triton" not in sys.modules:
            return []
        from kassay.engine.frontend.editing import jit_functions

        return jit_functions(self._objects)

    @contextmanager
    def applied(self, edit: Edit) -> Iterator[None]:
        function = next((each for each in source.enclosing(edit.line) if isinstance(each, source.Function)), None)
        if function is None:
            raise Inapplicable
        start = SourceLine(edit.line.file, min(each.lineno for each in (function, *function.decorator_list)))
        kernels = [each for each in self._kernels if _start_of(each.fn.__code__) == start]
        with ExitStack() as stack:
            if kernels:
                from kassay.engine.frontend.editing import edited

                for kernel in kernels:
                    stack.enter_context(edited(self._kernels, kernel, edit.line.line - function.lineno, edit.new))
            else:
                self._swap_code(edit, start, stack)
            yield

    def _swap_code(self, edit: Edit, start: SourceLine, stack: ExitStack) -> None:
        lines = linecache.getlines(start.file).copy()
        lines[edit.line.line - 1] = edit.new + "\n"
        try:
            with warnings.catch_warnings(action="ignore"):
                module = compile("".join(lines), start.file, "exec", dont_inherit=True)
        except SyntaxError:
            raise Inapplicable from None
        code = next((each for each in _codes(module) if _start_of(each) == start and each is not module), None)
        alive = [each for each in self._functions[start] if code and each.__code__.co_name == code.co_name]
        if code is None or not alive or any(each.__code__.co_freevars != code.co_freevars for each in alive):
            raise Inapplicable
        for function in alive:
            stack.callback(setattr, function, "__code__", function.__code__)
            function.__code__ = code


def _start_of(code: CodeType) -> SourceLine:
    return SourceLine(code.co_filename, code.co_firstlineno)


def _codes(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _codes(constant)
