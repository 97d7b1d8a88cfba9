"""Check entry points of real Triton libraries, as they are and with planted faults, and count the right verdicts.

A NAME is a library (liger, fla, gems) or one entry point (liger.geglu).
"""

import argparse
import os
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from entries import Entry, entries_of

import kassay
from kassay.errors import UsageError
from kassay.render.terminal import render
from kassay.results import Result, Verdict
from kassay.workflows.check.options import CheckOptions
from kassay.workflows.check.stages import check_file
from kassay.workflows.processes.workers import ForkServer

HERE = Path(__file__).resolve().parent
LIBRARIES = ("liger", "fla", "gems")
RATE_WANTED = 0.95
OPERATOR_FILE = """\
import sys

sys.path.insert(0, {folder!r})
from entries import operator_file

globals().update(operator_file({library!r}, {name!r}, fault={fault!r}))
"""


class Trial:
    def __init__(self, library: str, server: ForkServer, folder: Path, *, generated: bool) -> None:
        self._library, self._server, self._folder, self._generated = library, server, folder, generated

    def misjudged(self, entry: Entry, tally: Counter[str]) -> Iterator[Result]:
        """The results that are not what they should be."""
        result = self._check(entry, None)
        faults = [finding for finding in result.findings if finding.verdict is not Verdict.PASSED]
        real = [fault for fault in faults if {fault.kind, fault.verdict} & set(entry.confirmed)]
        tally["with a confirmed fault"] += bool(entry.confirmed)
        if real != faults or (entry.confirmed and not real):
            yield result
        for fault in ("column", "gradient")[: 1 + entry.gradients] if result else ():
            planted = self._check(entry, fault)
            tally["planted"] += 1
            tally["rejected"] += planted.verdict is Verdict.WRONG
            if planted.verdict is not Verdict.WRONG:
                yield planted

    def _check(self, entry: Entry, fault: str | None) -> Result:
        path = self._folder / f"{'_'.join(filter(None, (self._library, entry.name, fault)))}.py"
        path.write_text(OPERATOR_FILE.format(folder=str(HERE), library=self._library, name=entry.name, fault=fault))
        options = CheckOptions(device="cpu", declared_only=bool(fault) or not self._generated)
        return check_file(path, options, server=self._server)


def chosen_entries(names: list[str]) -> dict[str, list[Entry]]:
    chosen: dict[str, list[Entry]] = {}
    for library, _, name in (name.partition(".") for name in names):
        if library not in LIBRARIES:
            raise UsageError(f"There is no library {library!r}. Choose from {', '.join(LIBRARIES)}.")
        with kassay.emulate():
            entries = entries_of(library)
        if name and name not in entries:
            raise UsageError(f"{library} has no entry {name!r}. Choose from {', '.join(entries)}.")
        chosen.setdefault(library, []).extend([entries[name]] if name else entries.values())
    return chosen


def run(names: list[str], folder: Path, *, generated: bool) -> bool:
    tally: Counter[str] = Counter()
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, (str(HERE), os.environ.get("PYTHONPATH"))))
    for library, entries in chosen_entries(names).items():
        os.environ["TRIAL_LIBRARY"] = library
        with ForkServer("preloading") as server:
            trial = Trial(library, server, folder, generated=generated)
            for entry in entries:
                misjudged = list(trial.misjudged(entry, tally))
                tally.update({"entries": 1, "backward": entry.gradients, "right": not misjudged})
                print("MISJUDGED" if misjudged else "right    ", f"{library}.{entry.name}", flush=True)
                for result in misjudged:
                    print(render(result).plain, end="\n\n", flush=True)
    rate = tally["right"] / tally["entries"]
    print(
        f"\n{tally['right']} of {tally['entries']} entry points ran and were judged rightly ({rate:.0%}); "
        f"{tally['backward']} include gradients, and {tally['with a confirmed fault']} have a confirmed fault. "
        f"{tally['rejected']} of {tally['planted']} planted faults were rejected."
    )
    return rate >= RATE_WANTED


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=LIBRARIES, metavar="NAME")
    parser.add_argument("--generated", action="store_true", help="also run the generated cases")
    parser.add_argument("--keep", type=Path, metavar="DIR", help="leave the operator files here, for kassay check")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        folder = options.keep or Path(temporary)
        folder.mkdir(parents=True, exist_ok=True)
        try:
            sys.exit(0 if run(options.names, folder, generated=options.generated) else 1)
        except UsageError as error:
            parser.error(str(error))


if __name__ == "__main__":
    main()
