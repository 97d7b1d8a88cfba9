"""What a worker does with a plan file. It imports no torch."""

import gc
import hashlib
import sys
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

from kassay.errors import UsageError
from kassay.operators.importing import import_file
from kassay.plans import check_plan
from kassay.plans.calls import stop_of
from kassay.results import Result


def preload() -> None:
    gc.set_threshold(100_000)  # A large plan makes millions of small tuples, and none is garbage.


class Service:
    def __init__(self, settings: tuple[Path, Path | None], announce: Callable[[str], object]) -> None:
        self._path, self._profile = settings
        self._announce = announce

    def check(self) -> Result:
        path, profile = self._path, self._profile
        self._announce(f"Importing {path.name}")
        sys.argv = [str(path)]
        exports = vars(import_file(path, "kassay_plan"))
        if not callable(make_plan := exports.get("make_plan")):
            advice = " It is an operator file, for `kassay check`." * ("custom_op" in exports)
            raise UsageError(f"{path.name} defines no make_plan(plan), the function that declares its plan.{advice}")
        if profile is None and (named := exports.get("PROFILE")) is not None:
            if not isinstance(named, str | Path):
                raise UsageError(f"{path.name}: PROFILE must be the path of a profile, not {named!r}.")
            profile = path.parent / named
        cases = exports.get("CASES", [{}])
        if isinstance(cases, Iterator):
            lazy, cases = cases, []
            if stop := stop_of(cases.extend, lazy):
                raise UsageError(f"{path.name}: CASES cannot be listed. {stop.message}")
        result = check_plan(make_plan, cases, profile=profile, announce=self._announce)
        code = hashlib.sha256(b"".join(each.read_bytes() for each in (path, profile) if each))
        return replace(result, operator=path.stem, code_hash=code.hexdigest())
