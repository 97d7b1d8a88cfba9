"""Measure how many single-line faults `kassay check` catches, and how often it names the faulty line.

The right operator files are in kernels/. Tune on those in kernels/tuning, and only measure on those in
kernels/held_out. The first run draws and screens the mutants; later runs find them in the cache folder.
"""

import argparse
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from mutants import DEFAULT_CACHE, Mutant, mutants_of
from scores import Score, print_misses, print_summary

from kassay.results import Result, Verdict
from kassay.workflows.check.isolated import SERVICE
from kassay.workflows.check.options import CheckOptions
from kassay.workflows.check.stages import check_file
from kassay.workflows.processes.workers import ForkServer

KERNELS = Path(__file__).resolve().parent / "kernels"
PARTS = ("tuning", "held_out")


@dataclass(frozen=True)
class Checker:
    server: ForkServer
    jobs: int

    def scores(self, mutants: list[Mutant]) -> list[Score]:
        def score(mutant: Mutant) -> Score:
            started = time.monotonic()
            result = self._check(mutant.path, 0)
            return Score(mutant, result, time.monotonic() - started)

        # Wait for the server to import torch, or the first check would be charged for it.
        self.server.start((mutants[0].path, CheckOptions())).close()
        return self._map(score, mutants)

    def false_alarms(self, originals: list[Path], seeds: int) -> list[Result]:
        runs = [(path, seed) for path in originals for seed in range(seeds)]
        results = self._map(lambda run: self._check(*run), runs)
        return [result for result in results if result.verdict is not Verdict.PASSED]

    def _check(self, path: Path, seed: int) -> Result:
        return check_file(path, CheckOptions(device="cpu", seed=seed), server=self.server)

    def _map(self, function: Callable, items: list) -> list:
        with ThreadPoolExecutor(self.jobs) as pool:
            return list(pool.map(function, items))


def report_false_alarms(checker: Checker, part: str, originals: list[Path], seeds: int) -> None:
    alarms = checker.false_alarms(originals, seeds)
    print(
        f"{part}: {len(alarms)} of {len(originals) * seeds} checks of right kernels gave a verdict other than passed."
    )
    for alarm in alarms:
        finding = alarm.findings[0]
        print(f"  {alarm.verdict} ({finding.kind}): {finding.repeat or alarm.operator}", flush=True)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--part", choices=PARTS)
    parser.add_argument("--only", default="", metavar="WORD", help="only the kernels with this word in their name")
    parser.add_argument("--mistake", default="", metavar="WORD", help="only the mistakes with this word in their name")
    parser.add_argument("--jobs", type=int, default=1, metavar="N", help="checks at a time")
    parser.add_argument("--misses", action="store_true", help="list them; the held-out ones only with --part held_out")
    parser.add_argument("--false-alarms", action="store_true", help="check the right kernels in place of the mutants")
    parser.add_argument("--seeds", type=int, default=20, metavar="N", help="for --false-alarms")
    parser.add_argument("--draw", type=int, default=0, metavar="SEED", help="the seed that chooses the mutants")
    parser.add_argument("--cache", type=Path, default=DEFAULT_CACHE, metavar="DIR", help="where the mutants are kept")
    parser.add_argument("--prepare", action="store_true", help="fill the cache, and check nothing")
    options = parser.parse_args()
    if options.jobs < 1 or options.seeds < 1:
        parser.error("--jobs and --seeds must be 1 or more.")
    if not any(originals_of(options).values()):
        parser.error(f"No kernel has {options.only!r} in its name.")
    return options


def originals_of(options: argparse.Namespace) -> dict[str, list[Path]]:
    parts = [options.part] if options.part else PARTS
    return {
        part: [path for path in sorted((KERNELS / part).glob("*.py")) if options.only in path.stem] for part in parts
    }


def main() -> None:
    options = parse_arguments()
    with ForkServer(SERVICE) as server:
        checker = Checker(server, options.jobs)
        for part, originals in originals_of(options).items():
            if not originals:
                continue
            if options.false_alarms:
                report_false_alarms(checker, part, originals, options.seeds)
                continue
            drawn = mutants_of(originals, options.cache.resolve(), options.draw).values()
            mutants = [mutant for each in drawn for mutant in each if options.mistake in mutant.edit.mistake]
            if options.prepare or not mutants:
                print(f"{part}: {len(mutants)} mutants of {len(originals)} kernels, in {options.cache / part}")
                continue
            scores = checker.scores(mutants)
            if options.misses and part == (options.part or "tuning"):
                print_misses(scores)
            print_summary(part, scores)


if __name__ == "__main__":
    main()
