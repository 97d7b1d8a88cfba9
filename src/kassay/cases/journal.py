"""How far a variant's steps have come. It is a file, so that it outlives a worker that crashes or hangs."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from kassay.cases.steps import StepRun
from kassay.cases.tensors import TensorFile


@dataclass(frozen=True)
class Journal:
    path: Path

    def begin(self, step: int) -> None:
        self._add(step, None)

    def end(self, step: int, outputs: Sequence[TensorFile]) -> None:
        self._add(step, [each.describe() for each in outputs])

    def _add(self, step: int, outputs: object) -> None:
        with self.path.open("a", encoding="utf-8") as file:
            file.write(json.dumps([step, outputs]) + "\n")

    def read(self) -> tuple[tuple[StepRun, ...], int | None]:
        """The steps that have ended, and the first that began and did not. A variant is called several times."""
        done: dict[int, StepRun] = {}
        unfinished = None
        for line in self.path.read_text("utf-8").splitlines() if self.path.exists() else ():
            step, outputs = json.loads(line)
            if outputs is not None:
                files = (TensorFile(Path(each["file"]), each["dtype"], tuple(each["shape"])) for each in outputs)
                done.setdefault(step, StepRun(outputs=tuple(files)))
            elif unfinished is not None:
                break
            unfinished = step if outputs is None else None
        return tuple(done.values()), unfinished
