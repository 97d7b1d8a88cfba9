"""Score the checks of mutants, and print them as tables."""

import ast
import math
import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from mutants import Mutant

from kassay.results import Result, SourceLine, Verdict


@dataclass(frozen=True)
class Score:
    """One check of one mutant."""

    mutant: Mutant
    result: Result
    seconds: float

    @property
    def caught(self) -> bool:
        return self.result.verdict not in (Verdict.PASSED, Verdict.UNCHECKED)

    @property
    def suspects(self) -> tuple[SourceLine, ...]:
        return self.result.findings[0].suspects if self.caught else ()

    def located(self, among: int) -> bool:
        """Whether a line of the mutated statement is among that many suspects of the first finding."""
        first, last = self._faulty_lines
        return any(Path(each.file) == self.mutant.path and first <= each.line <= last for each in self.suspects[:among])

    @property
    def _faulty_lines(self) -> tuple[int, int]:
        """A statement that is missing has no line, so the statements before and after the gap count."""
        edit = self.mutant.edit
        if edit.mistake != "deleted_statement":
            return edit.first_line, edit.last_line
        starts = sorted(
            {node.lineno for node in ast.walk(ast.parse(self.mutant.path.read_text())) if isinstance(node, ast.stmt)}
        )
        place = starts.index(edit.first_line)
        return starts[place - 1], starts[min(place + 1, len(starts) - 1)]


def print_summary(part: str, scores: Sequence[Score]) -> None:
    print(f"\n{part:20}{'mutants':>8}{'caught':>12}{'line first':>12}{'in three':>12}{'median s':>10}{'largest s':>10}")
    print(_row("all", scores))
    _print_groups(scores, lambda score: "kernel lines" if score.mutant.edit.in_kernel else "host lines")
    _print_groups(scores, lambda score: f"verdict {score.result.verdict}")
    _print_groups(scores, lambda score: score.mutant.edit.mistake)
    missed = [score for score in scores if not score.caught]
    faint = sum(score.mutant.effect < 1 for score in missed)
    print("\nThe shares of located lines are of the caught mutants.")
    print(f"Of the {len(missed)} not caught, {faint} move no result as far as the right kernel's own rounding does.")


def print_misses(scores: Sequence[Score]) -> None:
    for score in scores:
        if score.located(1):
            continue
        mutant, result = score.mutant, score.result
        miss = "NOT CAUGHT" if not score.caught else "NOT FIRST" if score.located(3) else "NOT IN THREE"
        kind = "" if result.verdict is Verdict.PASSED else f" ({result.findings[0].kind})"
        suspects = [str(each.line if Path(each.file) == mutant.path else each) for each in score.suspects]
        print(f"\n{miss}  {mutant.path}:{mutant.edit.line}")
        print(f"  {mutant.edit.mistake}: {mutant.edit}")
        size = f", {mutant.effect:.3g} times the rounding error" if math.isfinite(mutant.effect) else ""
        print(f"  effect: {mutant.evidence}{size}")
        print(f"  {result.verdict}{kind}; suspects: {', '.join(suspects) or 'none'}")


def _print_groups(scores: Sequence[Score], group_of: Callable[[Score], str]) -> None:
    print()
    for group in sorted(set(map(group_of, scores))):
        print(_row(group, [score for score in scores if group_of(score) == group]))


def _row(name: str, scores: Sequence[Score]) -> str:
    caught = sum(score.caught for score in scores)
    located = "".join(_share(sum(score.located(among) for score in scores), caught) for among in (1, 3))
    seconds = [score.seconds for score in scores]
    times = f"{statistics.median(seconds):10.1f}{max(seconds):10.1f}"
    return f"{name:20}{len(scores):8}{_share(caught, len(scores))}{located}{times}"


def _share(count: int, total: int) -> str:
    return f"{count:7}{count / total:5.0%}" if total else f"{'-':>12}"
