"""Find the neighbouring convention or known mistake that a failing op computes.

In float64 an op that makes a mistake agrees with a golden that makes the same one to many digits, however it is
written. A candidate is named only if it agrees on the failing case and on every declared case that the op can run.
"""

import math
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from kassay.contracts import Contract
from kassay.contracts.candidates import Candidate, titles
from kassay.contracts.conventions import Neighbour
from kassay.contracts.goldens.base import Setting
from kassay.contracts.slips.register import ANYTHING
from kassay.errors import CaseFailed
from kassay.judge.trial import Trial
from kassay.locate.equivalence import Nudge
from kassay.locate.gaps import Values
from kassay.locate.reading import ReadingMode
from kassay.locate.sides import Sides
from kassay.results import Finding
from kassay.workflows.contracted import with_signature

Results = Mapping[str, Values]

_USUAL_TILES = (16, 32, 64, 128, 256, 512, 1024, 2048, 4096)
_MATCH = 1e-4
"""Of an element's size. It leaves room for a constant that is typed with a few digits."""
_CLOSER = 1e-3
"""How much of the op's gap from the contract a candidate may leave."""
_SEEN = 1e-7
_OFF_TIES = Nudge(draw=1, inputs=2.0**-12)
_SECONDS = 20.0
"""Of processor time."""


@dataclass(frozen=True, kw_only=True)
class _Observed:
    """The op on one case."""

    sides: Sides
    results: Results
    truth: Results
    tiles: Sequence[int]

    @property
    def gap(self) -> float:
        return max(_gaps(self.results, self.truth).values())


class Diagnosis:
    def __init__(self, contract: Contract, declared: Sequence[Trial], sides_of: Callable[[Trial], Sides]) -> None:
        """`declared` are the cases that are small enough to try every candidate on."""
        self._plain, self._declared, self._sides_of = Candidate(contract), declared, sides_of
        self._observed: dict[object, _Observed | None] = {}
        self._settings: dict[Candidate, Setting] = {}
        """The one that last matched."""
        self._searched: dict[object, Candidate | None] = {}
        self._deadline = 0.0

    def of(self, failing: Trial) -> Callable[[Finding], Finding]:
        """What adds the diagnosis to the case's finding, which by then may have its lines."""
        self._deadline = time.process_time() + _SECONDS
        own = self._observe(failing, self._plain)
        if own is not None and own.gap < _SEEN:
            return lambda finding: finding
        wrong = (each for each in self._declared if (seen := self._observe(each, self._plain)) and seen.gap > _MATCH)
        witness = next(wrong, failing) if own is not None else failing
        if (key := _key(witness)) not in self._searched:
            self._searched[key] = self._search(witness)
        found = self._searched[key]
        if found is None or not self._explains(found, failing):
            return lambda finding: finding
        return partial(_with_diagnosis, contract=self._plain.spec, found=found, setting=self._settings[found])

    def _search(self, witness: Trial) -> Candidate | None:
        """One difference; or else two, of which the first explains a whole result of the witness."""
        seen = self._observe(witness, self._plain)
        wrong = [name for name, gap in _gaps(seen.results, seen.truth).items() if gap > _MATCH] if seen else []
        leads: list[tuple[Candidate, Trial]] = []
        for candidate in self._plain.further():
            if self._explains(candidate, witness):
                if (against := self._counter_example(candidate)) is None:
                    return candidate
                leads.append((candidate, against))
            elif len(wrong) > 1 and not candidate.slips and self._explains(candidate, witness, wrong):
                leads.append((candidate, witness))
        for lead, against in leads[:2]:
            for pair in lead.further():
                if self._explains(pair, against) and self._explains(pair, witness) and not self._counter_example(pair):
                    return pair
        return None

    def _counter_example(self, candidate: Candidate) -> Trial | None:
        for trial in self._declared:
            seen = self._observe(trial, candidate)
            if candidate.redraws if seen is None else not self._matches(candidate, seen, _MATCH):
                return trial
        return None

    def _explains(self, candidate: Candidate, trial: Trial, any_of: Collection[str] = ()) -> bool:
        """Whether it matches, and far better than the contract does."""
        seen = self._observe(trial, candidate)
        if seen is None:
            return False
        limit = _MATCH if candidate.redraws else min(_MATCH, _CLOSER * seen.gap)
        return self._matches(candidate, seen, limit, any_of, is_evidence=True)

    def _matches(
        self,
        candidate: Candidate,
        seen: _Observed,
        limit: float,
        any_of: Collection[str] = (),
        is_evidence: bool = False,
    ) -> bool:
        """With any setting, since a kernel may choose its tiles by the case."""
        spared = seen.truth if any(each.partly for each in candidate.slips) else {}
        settings = candidate.settings(seen.tiles)
        for setting in sorted(settings, key=lambda each: each != self._settings.get(candidate)):
            if time.process_time() > self._deadline:
                return False
            expected = _golden_results(seen.sides, candidate, setting)
            if expected is None or (is_evidence and not any_of and not _says_something(expected)):
                continue
            gaps = _gaps(seen.results, expected, spared)
            if (min(gaps.get(name, math.inf) for name in any_of) if any_of else max(gaps.values())) <= limit:
                if is_evidence or candidate not in self._settings:
                    self._settings[candidate] = setting
                return True
        return False

    def _observe(self, trial: Trial, candidate: Candidate) -> _Observed | None:
        """On the inputs that the candidate takes. None if the op cannot run on them."""
        spec = candidate.spec if candidate.redraws else self._plain.spec
        if (key := (_key(trial), spec)) not in self._observed:
            self._observed[key] = None
            operator = trial.rig.operator
            if candidate.redraws and not operator.has_own_inputs:
                factory = lambda case, runtime: spec.make_inputs(case, runtime.device)  # noqa: E731
                trial = replace(trial, rig=replace(trial.rig, operator=replace(operator, input_factory=factory)))
            if not (candidate.redraws and operator.has_own_inputs):
                self._observed[key] = self._run(trial, spec)
        return self._observed[key]

    def _run(self, trial: Trial, spec: Contract) -> _Observed | None:
        try:
            sides = self._sides_of(trial).with_inputs(_OFF_TIES, lambda values: values)
            blocks = sides.results(ReadingMode(), Nudge(), golden=False).session.block_sizes
            results = sides.custom_op(Nudge()).values
        except CaseFailed:
            return None
        truth = _golden_results(sides, Candidate(spec), Setting())
        pages = [size] if (size := getattr(spec, "page_size", None)) else []
        tiles = [*sorted(blocks, reverse=True), *pages, *(each for each in _USUAL_TILES if each <= 256 or not blocks)]
        return (
            None
            if truth is None
            else _Observed(sides=sides, results=results, truth=truth, tiles=[*dict.fromkeys(tiles)])
        )


def _key(trial: Trial) -> object:
    return repr(trial.case.labels), trial.seed, str(trial.variation)


def _golden_results(sides: Sides, candidate: Candidate, setting: Setting) -> Results | None:
    """None if the mistake cannot be made on this case, as when it would read out of bounds."""
    operator = replace(sides.rig.operator, golden=with_signature(candidate.golden(setting), candidate.spec.inputs))
    try:
        return replace(sides, rig=replace(sides.rig, operator=operator)).golden(Nudge()).values
    except CaseFailed:
        return None


def _gaps(given: Results, expected: Results, spared: Results | None = None) -> dict[str, float]:
    """For each result, the largest difference as a share of the element or of the usual element."""
    gaps = {}
    for name, values in expected.items():
        if name not in given or given[name].shape != values.shape:
            gaps[name] = math.inf
            continue
        differences = _differences(given[name], values)
        if spared and spared[name].shape == values.shape:
            differences = np.minimum(differences, _differences(given[name], spared[name]))
        gaps[name] = float(differences.max(initial=0.0))
    return gaps


def _differences(given: Values, expected: Values) -> Values:
    free = expected == ANYTHING
    sizes = np.abs(np.nan_to_num(np.where(free, 0.0, expected), posinf=0.0, neginf=0.0))
    usual = np.median(sizes[sizes > 1e-12]) if (sizes > 1e-12).any() else 1.0
    with np.errstate(all="ignore"):
        shares = np.nan_to_num(np.abs(given - expected) / np.maximum(sizes, usual), nan=math.inf)
    return np.where(free | (given == expected) | (np.isnan(given) & np.isnan(expected)), 0.0, shares)


def _says_something(expected: Results) -> bool:
    """Any broken kernel can give nothing but zeros and NaN."""
    return any((np.isfinite(values) & (values != 0) & (values != ANYTHING)).any() for values in expected.values())


def _with_diagnosis(finding: Finding, *, contract: Contract, found: Candidate, setting: Setting) -> Finding:
    parts = []
    for cause in found.causes:
        if isinstance(cause, Neighbour):
            has, value = getattr(contract, cause.option), cause.value
            value = float(f"{value:.4g}") if isinstance(value, float) else value
            parts.append(f"matches {titles()[cause.name]} ({cause.option}={value!r}, where the contract has {has!r})")
        else:
            is_tiled = setting.tile > 1 and any(each.tile for each in cause.settings([2]))
            sizes = [f"tiles of {setting.tile}"] * is_tiled + [f"{setting.splits} splits"] * bool(setting.splits)
            parts.append(f"matches a known mistake: {titles()[cause.name]}" + f" ({', '.join(sizes)})" * bool(sizes))
    names = tuple(dict.fromkeys(cause.name for cause in found.causes))
    pointers = " and ".join(f"kassay explain {name}" for name in names)
    words = f"Diagnosis: in float64 the op {', and '.join(parts)}.\nFor the cause and the fix: {pointers}"
    return replace(finding, message=f"{finding.message}\n{words}", mistakes=names)
