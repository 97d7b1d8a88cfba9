"""Find the files that belong with a definition or a solution. It needs no torch."""

import glob
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from kassay.cases.reading import read_json
from kassay.errors import UsageError

INVALID = "invalid-problem"


@dataclass(frozen=True)
class Files:
    definition: Path
    solution: Path
    workloads: Path | None


def find_files(path: Path, answer: Path | None, workloads: Path | None) -> Files:
    """`path` is a definition, a problem's folder or a dataset. With no `answer` it is a solution that lies in one."""
    if answer is None:
        solution = read_json(path, INVALID) if path.is_file() else None
        if not (isinstance(solution, dict) and "sources" in solution):
            raise UsageError(f"{path.name} is not a solution. If it is a problem, name its solution after it.")
        found = (each for folder in path.parents for each in _definitions(folder, path, beside=folder == path.parent))
        if (definition := next(found, None)) is None:
            raise UsageError(f"{path.name} is a solution, and its definition is not beside it. Name that one first.")
        answer = path
    elif not path.is_dir():
        definition = path
    elif (definition := next(_definitions(path, answer, beside=True), None)) is None:
        raise UsageError(f"{path} holds neither a definition.json, nor definitions/ with that of {answer.name}.")
    return Files(definition, answer, workloads or next(filter(Path.is_file, _workloads(definition)), None))


def _definitions(folder: Path, solution: Path, *, beside: bool) -> Iterator[Path]:
    if beside and (folder / "definition.json").is_file():
        yield folder / "definition.json"
    fields = read_json(solution, INVALID) if solution.suffix == ".json" else None
    if isinstance(fields, dict) and isinstance(name := fields.get("definition"), str) and "/" not in name:
        patterns = [f"definitions/**/{glob.escape(name)}.json"]
        patterns += [f"{glob.escape(name)}.json", f"{glob.escape(name)}/definition.json"] * beside
        yield from (each for pattern in patterns for each in sorted(folder.glob(pattern)) if each != solution)


def _workloads(definition: Path) -> Iterator[Path]:
    yield definition.with_suffix(".jsonl")
    yield from (definition.with_name(name) for name in ("workload.jsonl", "workloads.jsonl"))
    for root in (folder.parent for folder in definition.parents if folder.name == "definitions"):
        yield from sorted(root.glob(f"workloads/**/{glob.escape(definition.stem)}.jsonl"))
