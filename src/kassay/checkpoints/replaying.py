"""Triton on a device against the same launch on the CPU engine.

Both get the same source and the same bytes, so what differs is the work of the compiler or the chip.
"""

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from kassay.checkpoints.experiment import Experiment, relative_error
from kassay.checkpoints.launches import Launch, Memory, differing, saving
from kassay.checkpoints.search import Reading, Search, State
from kassay.checkpoints.triton_log import Record, Records, new_log, read_log
from kassay.checkpoints.triton_source import Source, Statement
from kassay.checkpoints.wording import Bisection, suspects_of, worded
from kassay.devices.probes import Site
from kassay.engine import EngineOptions, running
from kassay.errors import KassayError, KernelError
from kassay.judge.rig import Rig
from kassay.judge.stages import CUSTOM_OP
from kassay.results import Finding

_HOST = torch.device("cpu")
_FIRST_WORDS, MOST_WORDS = 2**18, 2**27
_ENGINE = "the engine"


def against_engine(finding: Finding, experiment: Experiment, folder: Path) -> Bisection:
    """Search the first launch that leaves other memory on the device than on the engine."""
    launches: list[tuple[Launch, Memory]] = []
    experiment.run(saving(launches))
    replayed = 0
    for launch, memory in launches:
        with suppress(KernelError):  # The engine cannot run this one, or finds it unsafe.
            replay = Replay(experiment.rig, launch, memory, folder)
            replayed += 1
            if replay.spoiled:
                search = Search(replay.surveyed()).run()
                closing = (
                    f"The engine ran the same launch of {launch.kernel.__name__} on the same bytes and got other "
                    f"values, so the fault is in the compiler or the chip, unless the source leaves this undefined."
                )
                suspects = [*suspects_of(search), *filter(None, [launch.line])]
                return worded(replace(finding, kind="device-differs"), search, suspects, closing)
    if launches:
        words = f"The engine could replay {replayed} of the {len(launches)} launches, and the device agrees with it."
        finding = replace(finding, message=f"{finding.message}\n{words}")
    return Bisection(finding, is_searched=False)


class Replay:
    reference = _ENGINE
    sites: Sequence[Site]
    ends: Collection[int]

    def __init__(self, rig: Rig, launch: Launch, memory: Memory, folder: Path) -> None:
        self._rig, self._launch, self._memory, self._folder = rig, launch, memory, folder
        self._plain = EngineOptions(target=rig.device.target, tuning_runs=False)
        self._mantissas, self._runs = launch.mantissas(), 0
        self._expected = [memory for memory, _ in self._on_engine(None)]
        self.spoiled = self._spoiled(memory)
        """The tensors that the device leaves otherwise than the engine."""

    def surveyed(self) -> "Replay":
        """Learn on the engine which statements give tensors, and when each program reaches them."""
        self._source = source = Source(self._launch.kernel)
        everything = range(len(source.statements))
        self._steps = self._logged(source.copy(everything, self._folder / "survey", whole=False), self._plain)[1]
        kept = [each for each in source.statements if each.number in self._steps or each.targets is not None]
        positions = {each.number: position for position, each in enumerate(kept)}

        def operands(statement: Statement, seen: set[int]) -> Iterator[int]:
            for number in statement.reads:
                if isinstance(number, int) and number not in seen:
                    seen.add(number)
                    yield from [positions[number]] if number in positions else operands(source.statements[number], seen)

        self._statements = kept
        self.sites = [
            Site(position=at, name=each.name, line=each.line, operands=frozenset(operands(each, {each.number})))
            for at, each in enumerate(kept)
        ]
        stores = [at for at, each in enumerate(kept) if each.targets is not None]
        self.ends = [at for at in stores if self._spoiled_by(kept[at])] or stores
        return self

    def take(self, positions: Collection[int]) -> Mapping[int, Reading] | None:
        self._runs += 1
        chosen = {at: self._statements[at] for at in positions}
        logged = {at: each.number for at, each in chosen.items() if each.targets is None}
        readings = {at: self._stored(at, each) for at, each in chosen.items() if at not in logged}
        if not logged:
            return readings
        copy = self._source.copy(logged.values(), self._folder / f"run-{self._runs}")
        engines = [records for _, records in self._on_engine(copy)]
        words = sum(4 + each.values.size for site in engines[0].values() for own in site.values() for each in own)
        log = new_log(2 * words + _FIRST_WORDS // 64, self._launch.device)
        with self._rig.device.watch(self._plain), self._rig.stage(CUSTOM_OP):
            memory = self._launch.make(self._launch.device, copy, log)
        if self._spoiled(memory).keys() != self.spoiled.keys():
            return None
        device = read_log(log.cpu().numpy())
        return readings | {at: self._read(number, device, engines) for at, number in logged.items()}

    def _on_engine(self, copy: Any) -> Iterator[tuple[Memory, Records]]:
        """As declared, in float64, and with all that Triton leaves undefined done otherwise."""
        with running(self._plain) as session:
            native = self._logged(copy, None)
        yield native
        shaken = replace(self._plain, poisoned_loads=frozenset(session.undefined_loads), reverse_order=True)
        for options in (replace(self._plain, arithmetic="wide"), shaken):
            try:
                yield self._logged(copy, replace(options, checks=False))
            except KernelError:  # Poison as an index, or an op with no float64 form.
                yield native

    def _logged(self, copy: Any, options: EngineOptions | None) -> tuple[Memory, Records]:
        if options is not None:
            with running(options):
                return self._logged(copy, None)
        if copy is None:
            return self._launch.make(_HOST), {}
        log = new_log(_FIRST_WORDS, _HOST)
        memory = self._launch.make(_HOST, copy, log)
        if not 0 < (needed := int(log[0])) <= MOST_WORDS:
            raise KassayError(f"the checkpoints would take over {MOST_WORDS // 2**18} MiB. Declare a smaller case.")
        if needed > len(log):
            self._launch.make(_HOST, copy, log := new_log(needed, _HOST))
        return memory, read_log(log.numpy())

    def _spoiled(self, memory: Memory) -> dict[str, int]:
        counts = {
            name: int(differing(given, [each[name] for each in self._expected], self._mantissas[name]).sum())
            for name, given in memory.items()
            if given.size
        }
        return {name: count for name, count in counts.items() if count}

    def _spoiled_by(self, store: Statement) -> list[str]:
        return [name for name in self.spoiled if name.replace("[", ".").partition(".")[0] in (store.targets or ())]

    def _stored(self, position: int, store: Statement) -> Reading:
        """A store is seen only by what it leaves, so it is to blame only if no value is."""
        name = next(iter(self._spoiled_by(store) or self.spoiled))
        if position not in self.ends:
            return Reading(State.RIGHT, reference=_ENGINE)
        error = relative_error(self._memory[name], self._expected[0][name])
        evidence = f"leaves {self.spoiled[name]:,} elements of {name} otherwise than the engine does"
        return Reading(State.WRONG, (math.inf, position), error, _ENGINE, evidence)

    def _read(self, number: int, device: Records, engines: Sequence[Records]) -> Reading:
        """All of a site's tiles share one measure of rounding, and the earliest wrong one dates it."""
        native, ours = engines[0].get(number, {}), device.get(number, {})
        places = [(program, visit) for program, own in native.items() for visit in range(len(own))]
        if not places:
            return Reading(State.UNPAIRED, evidence="was never reached")

        def record(records: Records, program: int, visit: int) -> Record:
            own, standard = records.get(number, {}).get(program, []), native[program][visit]
            return own[visit] if visit < len(own) and own[visit].values.size == standard.values.size else standard

        given, *expected = (np.concatenate([record(each, *x).values for x in places]) for each in (device, *engines))
        wrong = differing(given, expected, record(engines[0], *places[0]).mantissa)
        ends = np.cumsum([record(engines[0], *place).values.size for place in places])
        bad = [places[at] for at in np.unique(np.searchsorted(ends, np.flatnonzero(wrong), "right"))]
        missing = [(program, visit) for program, visit in places if visit >= len(ours.get(program, ()))]
        extra = [(each, len(own) - 1) for each, own in native.items() if len(ours.get(each, ())) > len(own)]
        steady = wrong | (expected[0] == expected[2])
        error = relative_error(given[steady], expected[0][steady])
        if not (bad or missing or extra):
            return Reading(State.RIGHT, error=error, reference=_ENGINE)
        step, program, visit = min((self._steps[number][x][y].step, x, y) for x, y in (*bad, *missing, *extra))
        where = f"first in program {program}" + (f", pass {visit + 1}" if len(native[program]) > 1 else "")
        if (program, visit) not in bad:
            state, how = (State.UNWRITTEN, "less") if (program, visit) in missing else (State.WRONG, "more")
            return Reading(state, (step, program), error, _ENGINE, f"runs {how} often than on the engine, {where}")
        state = State.WRONG if given.any() else State.ZERO
        evidence = f"differs from the engine's in {int(wrong.sum()):,} of {wrong.size:,} elements, {where}"
        return Reading(
            state, (step, program), error, _ENGINE, evidence if given.any() else f"is all zero and {evidence}"
        )
