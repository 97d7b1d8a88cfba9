"""A kernel in a plug-in's language, read against the golden's values."""

import ast
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import numpy as np

from kassay.checkpoints.experiment import Experiment, arrays_of
from kassay.checkpoints.golden import Recorded, record_golden
from kassay.checkpoints.pairing import Pairing, compared
from kassay.checkpoints.search import Reading, State
from kassay.devices.probes import Probe, Role, Site, Tile
from kassay.judge.calls import Run
from kassay.locate import source


class Probed:
    reference = "the golden"

    def __init__(self, experiment: Experiment, probe: Probe, folder: Path) -> None:
        self._experiment, self._probe, self._folder = experiment, probe, folder
        self.sites: Sequence[Site] = []
        self._runs = 0

        @contextmanager
        def surveying() -> Iterator[None]:
            with probe.surveying() as sites:
                yield
            self.sites = sites

        self.first = experiment.run(surveying())
        passed_on = {at for site in self.sites if site.role is Role.INPUT for at in site.operands}
        self.ends: Collection[int] = {site.position for site in self.sites if site.role is Role.RESULT} - passed_on
        self._running: set[int] = set()
        for site in self.sites:
            if any(at > site.position or at in self._running for at in site.operands):
                self._running.add(site.position)
        self._scopes = _scopes(self.sites)

    @property
    def variables(self) -> set[str]:
        """The names that hold tensors: those of ops, and the parameters that are annotated as one."""
        functions = filter(None, {source.function_at(site.line) for site in self.sites})
        parameters = (each for function in functions for each in function.args.args if each.annotation is not None)
        annotated = {each.arg for each in parameters if each.annotation and "Tensor" in ast.unparse(each.annotation)}
        return annotated | {site.name.partition("[:]")[0] for site in self.sites}

    @cached_property
    def golden(self) -> Recorded:
        return record_golden(self._experiment)

    def take(self, positions: Collection[int]) -> Mapping[int, Reading] | None:
        self._runs += 1
        run, tiles = self._run(positions, self._folder / f"run-{self._runs}")
        if not self._experiment.is_undisturbed(run):
            return None
        missing = Reading(State.UNPAIRED, evidence="could not be taken")
        return {at: self._read(self.sites[at], tiles[at], run) if at in tiles else missing for at in positions}

    def passes(self) -> bool:
        with self.afresh():
            return self._experiment.oracle.accepts(self._experiment.run())

    def afresh(self) -> AbstractContextManager[object]:
        """Launches use the source as it stands now."""
        return self._probe.taking((), self._folder)

    def _run(self, positions: Collection[int], folder: Path) -> tuple[Run, dict[int, list[Tile]]]:
        tiles: dict[int, list[Tile]] = {}

        @contextmanager
        def taking() -> Iterator[None]:
            with self._probe.taking(positions, folder) as taken:
                yield
            tiles.update(taken)

        return self._experiment.run(taking()), tiles

    def _read(self, site: Site, tiles: Sequence[Tile], run: Run) -> Reading:
        is_running, scope = site.position in self._running, self._scopes.get(site.position, 0)
        reading = Pairing(self.golden).read(site, tiles, is_running=is_running, scope=scope)
        # An output must be the golden's output, and not just any of its values.
        for path, output in arrays_of(run.output).items() if site.role is Role.RESULT and tiles else ():
            is_it = np.array_equal(output.ravel(), tiles[-1].values.ravel(), equal_nan=True)
            if is_it and path in self.golden.outputs and (own := compared(site, tiles[-1:], self.golden.outputs[path])):
                return replace(own, since=reading.since or (2, site.position)) if own.since else own
        return reading


def _scopes(sites: Sequence[Site]) -> dict[int, int]:
    """For each op, the scope of the outermost variable that it flows into."""
    scopes: dict[int, int] = {}
    for scope, position in sorted((site.scope, site.position) for site in sites if site.scope is not None):
        pending = [position]
        while pending:
            if (at := pending.pop()) not in scopes:
                scopes[at] = scope
                pending += sites[at].operands
    return scopes
