"""Draw the faulty mutants of each right operator file, and keep them in a cache folder."""

import hashlib
import json
import os
import random
import shutil
import sys
from collections.abc import Iterator
from contextlib import closing
from dataclasses import asdict, dataclass
from pathlib import Path

from mistakes import MISTAKES
from mutation import Edit, edits_of

from kassay.errors import WorkerLost
from kassay.workflows.processes.workers import ForkServer, Worker

HERE = Path(__file__).resolve().parent
DEFAULT_CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "kassay-quality"
MUTANTS_A_FILE = 14
TRIES_A_TURN = 6
LIMIT_SECONDS = 20


@dataclass(frozen=True, kw_only=True)
class Mutant:
    path: Path
    edit: Edit
    evidence: str
    """Why it counts as a fault."""
    effect: float
    """How far it moves a result, in units of the original's own rounding error."""


def mutants_of(originals: list[Path], cache: Path, seed: int) -> dict[Path, list[Mutant]]:
    """Screens the mutants of those files that the cache lacks."""
    indexes = {original: cache / _key(original, seed) / "mutants.json" for original in originals}
    if missing := [original for original, index in indexes.items() if not index.exists()]:
        os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, (str(HERE), os.environ.get("PYTHONPATH"))))
        with ForkServer("screening") as server:
            for number, original in enumerate(missing, 1):
                print(f"Drawing mutants of {original.name} ({number} of {len(missing)})", file=sys.stderr, flush=True)
                with closing(_Screen(server, original)) as screen:
                    _write(indexes[original], list(_draw(original, seed, indexes[original].parent, screen)))
    return {original: _read(index) for original, index in indexes.items()}


class _Screen:
    """A worker that holds one original's results, and is replaced when a mutant hangs or crashes it."""

    def __init__(self, server: ForkServer, original: Path) -> None:
        self._server, self._original = server, original
        self._worker: Worker | None = None

    def fault(self, path: Path, edit: Edit) -> Mutant | None:
        if self._worker is None:
            self._worker = self._server.start(self._original)
            self._worker.call("measure_original", timeout=10 * LIMIT_SECONDS, announce=str)
        try:
            found = self._worker.call("screen", path, edit.mistake == "narrowed", timeout=LIMIT_SECONDS, announce=str)
        except WorkerLost as loss:
            self.close()
            if loss.finding.kind == "internal":
                raise
            print(f"  Dropped {path.name} ({loss.finding.kind})", file=sys.stderr, flush=True)
            return None
        return found and Mutant(path=path, edit=edit, evidence=found[0], effect=found[1])

    def close(self) -> None:
        if self._worker is not None:
            self._worker.close()
            self._worker = None


def _draw(original: Path, seed: int, folder: Path, screen: _Screen) -> Iterator[Mutant]:
    """The mistakes take turns in a random order, and each turn ends at the first of its edits that is a fault."""
    source = original.read_text(encoding="ascii")
    generator = random.Random(f"{seed} {original.name}")
    numbered = list(enumerate(edits_of(source)))
    generator.shuffle(numbered)
    queues = [[pair for pair in numbered if pair[1].mistake == mistake] for mistake in MISTAKES]
    generator.shuffle(queues)
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    wanted = MUTANTS_A_FILE
    while wanted and (queues := list(filter(None, queues))):
        queue = queues.pop(0)
        queues.append(queue)
        for _ in range(min(TRIES_A_TURN, len(queue))):
            number, edit = queue.pop()
            path = folder / f"{original.stem}_{number}.py"
            path.write_text(edit.apply(source))
            if mutant := screen.fault(path, edit):
                wanted -= 1
                yield mutant
                break
            path.unlink()


def _key(original: Path, seed: int) -> str:
    source = original.read_text(encoding="ascii")
    digest = hashlib.sha256(repr((source, edits_of(source), MUTANTS_A_FILE, TRIES_A_TURN)).encode()).hexdigest()
    return f"{original.parent.name}/{original.stem}-{digest[:12]}-seed{seed}"


def _write(index: Path, mutants: list[Mutant]) -> None:
    draft = index.with_suffix(".tmp")
    draft.write_text(json.dumps([asdict(mutant) | {"path": mutant.path.name} for mutant in mutants], indent=1))
    draft.replace(index)


def _read(index: Path) -> list[Mutant]:
    rows = json.loads(index.read_text())
    return [Mutant(**row | {"path": index.parent / row["path"], "edit": Edit(**row["edit"])}) for row in rows]
