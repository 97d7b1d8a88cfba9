"""Find the files of a sweep and pair each answer with its problem, without running any of them."""

import hashlib
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path

from kassay.errors import UsageError
from kassay.operators.problems.files import find_files

_OPERATOR = re.compile(rb"^(?:def |from .* import .*\b)?(?:make_cases|custom_op|build_plan)\b", re.MULTILINE)
_CASES = re.compile(rb"^(?:def )?make_cases\b", re.MULTILINE)
_OP = re.compile(rb"^(?:def )?(?:custom_op|build_plan)\b", re.MULTILINE)
_PLAN = re.compile(rb"^def make_plan\b", re.MULTILINE)
_ANSWER = re.compile(rb"^(?:class )?ModelNew\b", re.MULTILINE)
_MODEL = re.compile(rb"^class Model\b", re.MULTILINE)
_INPUTS = re.compile(rb"^(?:def )?get_inputs\b", re.MULTILINE)
_IMPORT = re.compile(rb"^[ \t]*(?:from[ \t]+\.*(\w+)|import[ \t]+([\w., \t]+))", re.MULTILINE)
_GENERATED = re.compile(r"level_?(\d+)_problem_?(\d+)(?!\d)")
_NUMBER = re.compile(r"\d+(?=_|$)")
_UNSEARCHED = ("__pycache__", "site-packages", "node_modules")


@dataclass(frozen=True)
class Item:
    """One file to judge. Its paths are absolute."""

    file: Path
    problem: Path | None = None
    complaint: str = ""
    """Why it cannot be judged."""

    def files(self) -> list[Path]:
        """It, its problem, and what they are seen to need: modules that they import from beside them, workloads."""
        files = [each for each in (self.file, self.problem) if each is not None and each.is_file()]
        if self.file.suffix == ".json" or (self.problem is not None and self.problem.suffix != ".py"):
            with suppress(UsageError):
                found = find_files(self.problem or self.file, self.problem and self.file, None)
                files += filter(None, (found.definition, found.workloads))
        if self.file.suffix == ".json":
            named = re.findall(rb'"path"\s*:\s*"([^"\\]+)"', _text(self.file))
            files += filter(os.path.isfile, (self.file.parent / os.fsdecode(name) for name in named))
        for file in files:
            for name in _imports(_text(file)) if file.suffix == ".py" else ():
                modules = (file.with_name(f"{name}.py"), *_walk(file.with_name(name)))
                files += [each for each in modules if each.suffix == ".py" and each.is_file() and each not in files]
        return list(dict.fromkeys(files))


def digest(files: Iterable[Path]) -> str:
    hashes = [(str(file), hashlib.sha256(_text(file)).hexdigest()) for file in files]
    return hashlib.sha256(repr(hashes).encode(errors="backslashreplace")).hexdigest()


def find_items(paths: Sequence[Path], problems: Path | None) -> tuple[list[Item], list[Path]]:
    """The files to judge, and the Python files that were passed over as problems or as modules of other files."""
    for path in filter(None, (*paths, problems)):
        if not path.exists():
            raise UsageError(f"There is no file or folder {path}.")
    roots = [Path(os.path.abspath(path)) for path in paths]
    named = {root for root in roots if not root.is_dir()}
    files = list(dict.fromkeys(file for root in roots for file in ([root] if root in named else _walk(root))))
    imported = {
        file.with_name(name) for file in files if file.suffix == ".py" for name in _imports(_text(file)) - {file.stem}
    }
    catalogue = None if problems is None else _Catalogue(Path(os.path.abspath(problems)), roots)
    items, skipped = [], []
    for file in files:
        text = _text(file)
        if file.suffix == ".json":
            if file in named or (b'"entry_point"' in text and b'"spec"' in text):
                items.append(Item(file, catalogue.root if catalogue else None))
            continue
        is_module = file.with_suffix("") in imported or not imported.isdisjoint(file.parents)
        is_module |= file.name in ("__init__.py", "conftest.py") or file.with_name("definition.json").exists()
        is_module |= bool(_PLAN.search(text))
        is_problem = catalogue.holds(file) if catalogue else _is_problem(text)
        if file not in named and (is_problem or (is_module and not (_OP.search(text) or _ANSWER.search(text)))):
            skipped.append(file)
        elif _CASES.search(text) or (_OPERATOR.search(text) and not (_ANSWER.search(text) or _MODEL.search(text))):
            items.append(Item(file))
        elif catalogue is not None:
            items.append(catalogue.pair(file))
        else:
            is_whole = _MODEL.search(text) and _INPUTS.search(text)
            items.append(Item(file, None if is_whole else _only_problem(file.parent)))
    _only_problem.cache_clear()
    if not items:
        hint = " If they are answers, name their problems with --problems." * bool(skipped)
        raise UsageError(f"There is no operator file, answer or solution in {', '.join(map(str, paths))}.{hint}")
    return items, skipped


class _Catalogue:
    """The problems that --problems names."""

    def __init__(self, root: Path, swept: Sequence[Path]) -> None:
        self.root, self._swept = root, swept

    @cached_property
    def _problems(self) -> list[Path]:
        if self.root.is_file() or (self.root / "definition.json").is_file():
            return [self.root]
        own = [root for root in self._swept if root != self.root and root.is_relative_to(self.root)]
        files = (file for file in _walk(self.root) if not any(map(file.is_relative_to, own)))
        return [file for file in files if file.suffix == ".py" and _is_problem(_text(file))]

    def holds(self, file: Path) -> bool:
        return file in self._problems

    def pair(self, answer: Path) -> Item:
        found = self._problems if self._problems == [self.root] else next(filter(None, self._matches(answer)), [])
        if len(found) > 1:  # As in level1/23_Softmax.py and level2/23_Conv.py.
            found = [each for each in found if each.parent.name in answer.parts[:-1]] or found
        if len(found) == 1:
            return Item(answer, found[0])
        if not found and all(pattern.search(_text(answer)) for pattern in (_MODEL, _ANSWER, _INPUTS)):
            return Item(answer)
        which = f"could be that of {found[0]} or of {found[1]}" if found else f"matches no problem in {self.root}"
        return Item(answer, complaint=f"The name of {answer.name} {which}.")

    def _matches(self, answer: Path) -> Iterator[list[Path]]:
        def numbered(number: str) -> list[Path]:
            return [each for each in self._problems if (own := _NUMBER.match(each.stem)) and int(own[0]) == int(number)]

        if generated := _GENERATED.search(answer.stem):
            level = f"level{int(generated[1])}"
            yield [
                each for each in numbered(generated[2]) if not re.fullmatch(rf"(?!{level}$)level\d+", each.parent.name)
            ]
            return
        yield [each for each in self._problems if each.stem == answer.stem]
        yield [each for each in self._problems if each.stem == answer.parent.name]
        prefixes = [each for each in self._problems if re.match(rf"{re.escape(each.stem)}[_.-]", answer.stem)]
        yield [each for each in prefixes if len(each.stem) == max(len(other.stem) for other in prefixes)]
        if number := _NUMBER.match(answer.stem):
            yield numbered(number[0])


@lru_cache(maxsize=16)
def _only_problem(folder: Path) -> Path | None:
    problems = [file for file in folder.glob("*.py") if _is_problem(_text(file))]
    return problems[0] if len(problems) == 1 else None


def _is_problem(text: bytes) -> bool:
    return bool(_MODEL.search(text) and _INPUTS.search(text) and not (_ANSWER.search(text) or _OPERATOR.search(text)))


def _imports(text: bytes) -> set[str]:
    names = (name for module, several in _IMPORT.findall(text) for name in (module or several).split(b","))
    return {found[0].decode() for name in names if (found := re.search(rb"\w+", name))}


def _text(file: Path) -> bytes:
    """The check of a file that cannot be read will say so."""
    try:
        return file.read_bytes().removeprefix(b"\xef\xbb\xbf") if file.is_file() else b""
    except OSError:
        return b""


def _walk(root: Path) -> Iterator[Path]:
    for folder, folders, names in os.walk(root):
        folders[:] = sorted(each for each in folders if not each.startswith(".") and each not in _UNSEARCHED)
        wanted = (name for name in sorted(names) if name.endswith((".py", ".json")) and not name.startswith("."))
        yield from (Path(folder, name) for name in wanted)
