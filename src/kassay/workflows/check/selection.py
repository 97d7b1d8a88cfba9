"""Pick declared cases by `--only`, and write the command that picks one again."""

import re
import shlex
from collections.abc import Sequence
from pathlib import Path

from kassay.errors import UsageError
from kassay.judge.cases import Case, Variation, assignments
from kassay.workflows.check.options import CheckOptions


def select(cases: Sequence[Case], only: Sequence[str]) -> list[int]:
    """The positions of the cases that meet every condition: `NAME=VALUE`, or a case's number from 1."""
    chosen = [index for index, case in enumerate(cases) if all(_meets(case, index, each) for each in only)]
    if not chosen:
        listed = "".join(f"\n  {number}: {_words(case)}" for number, case in enumerate(cases[:20], 1))
        raise UsageError(f"--only {' '.join(only)} matches none of the {len(cases)} declared cases:{listed}")
    return chosen


def _meets(case: Case, index: int, condition: str) -> bool:
    if re.fullmatch(r"[0-9]+", condition):
        return int(condition) == index + 1
    labels = {f"{name}={value}" for name, value in case.labels.items()}
    return condition in labels or labels >= {"=".join(pair) for pair in assignments(condition, "--only").items()}


def _words(case: Case) -> str:
    return " ".join(f"{name}={value}" for name, value in case.labels.items()) or f"shapes {case.shapes}"


def selector(cases: Sequence[Case], index: int) -> str:
    """What `--only` takes to pick one case: a label that it alone has, or else its number."""
    labels = (f"{name}={value}" for name, value in cases[index].labels.items())
    printable = (label for label in labels if re.fullmatch(r"\w+=[\w.+-]+", label))
    return next((label for label in printable if select(cases, [label]) == [index]), str(index + 1))


def repeat_command(
    path: Path, options: CheckOptions, only: str = "", variation: Variation | None = None, *, command: str = "check"
) -> str:
    files = [f"./{each}" if str(each).startswith("-") else str(each) for each in (path, options.answer) if each]
    words = ["kassay", command, *files, "--seed", str(options.seed), *(("--only", only) if only else ())]
    if variation is not None:
        words += ["--variation", str(variation)]
    defaults = CheckOptions()
    for name in ("device", "target", "timeout", "atol", "rtol", "num_cards", "workloads", "max_elements"):
        if getattr(options, name) != getattr(defaults, name):
            words += [f"--{name.replace('_', '-')}", str(getattr(options, name))]
    return shlex.join(words + ["--strict"] * options.strict)
