"""Kernel languages that plug-ins add. One takes effect when the user's code imports its module."""

import ast
import importlib.util
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from importlib.machinery import ModuleSpec
from importlib.metadata import entry_points
from pathlib import Path
from types import ModuleType
from typing import Any

from kassay.devices.probes import Probe
from kassay.engine.session import Session
from kassay.results import Platform

ENTRY_POINTS = "kassay.languages"


class Language(ABC):
    """A package adds one as an entry point in the group `kassay.languages`, named after the language's module."""

    device: str
    """The device that it is written for."""
    not_checked: tuple[str, ...]
    """The faults that its interpreter cannot see."""

    def __init__(self, *, interpreted: bool, is_new: bool = True, session: Session | None = None) -> None:
        self.interpreted = interpreted
        self.is_new = is_new
        """Whether it was the user's code that imported it."""
        self.session = session
        """Hears of launches and faults where no judge does, as in a whole program."""
        self.launches = 0

    @abstractmethod
    def running(self) -> AbstractContextManager[object]:
        """Count launches, and run them on the CPU if `interpreted`. The module has been imported."""

    @abstractmethod
    def platform(self) -> Platform:
        """That of the interpreter."""

    @abstractmethod
    def probe(self) -> Probe: ...


def installed() -> dict[str, Callable[[], type[Language]]]:
    return {each.name: each.load for each in entry_points(group=ENTRY_POINTS)}


@contextmanager
def adopting(adopted: list[Language], *, interpreted: bool, session: Session | None = None) -> Iterator[None]:
    """Take each language in hand from the moment that it is imported, and add it to `adopted`."""
    known = installed()
    with ExitStack() as stack:

        def adopt(name: str, is_new: bool = True) -> None:
            language = known[name]()(interpreted=interpreted, is_new=is_new, session=session)
            stack.enter_context(language.running())
            adopted.append(language)

        for name in known.keys() & sys.modules.keys():
            adopt(name, is_new=False)
        with on_import(known, adopt):
            yield


def language_of(path: Path) -> type[Language] | None:
    """The language that a file itself imports."""
    known = installed()
    try:
        nodes = ast.walk(ast.parse(importlib.util.decode_source(path.read_bytes()))) if known else ()
    except (OSError, SyntaxError, ValueError):  # The loader says what is wrong with it.
        return None
    for node in nodes:
        names = [each.name for each in node.names] if isinstance(node, ast.Import) else []
        for name in [node.module or ""] if isinstance(node, ast.ImportFrom) else names:
            if (package := name.partition(".")[0]) in known:
                return known[package]()
    return None


@contextmanager
def on_import(names: Collection[str], callback: Callable[[str], object]) -> Iterator[None]:
    """Call back as soon as one of these modules is whole, before the code that imports it goes on."""
    finder = _Watcher(names, callback)
    sys.meta_path.insert(0, finder)
    try:
        yield
    finally:
        sys.meta_path.remove(finder)


class _Watcher:
    def __init__(self, names: Collection[str], callback: Callable[[str], object]) -> None:
        self._names, self._callback = names, callback

    def find_spec(self, name: str, path: Sequence[str] | None = None, target: object = None) -> ModuleSpec | None:
        if name not in self._names:
            return None
        later = sys.meta_path[sys.meta_path.index(self) + 1 :]
        spec = next(filter(None, (finder.find_spec(name, path) for finder in later)), None)
        if spec is not None and spec.loader is not None:
            loader: Any = spec.loader
            execute = loader.exec_module

            def execute_and_tell(module: ModuleType) -> None:
                execute(module)
                self._callback(name)

            loader.exec_module = execute_and_tell
        return spec
