"""Find the neighbouring convention or known mistake that a failing op computes.

In float64 an op that makes a mistake agrees with a golden that makes the same one to many digits, however it is
written. A candidate is named only if it agrees on the failing case and on every declared case that the op can run.
"""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from kassay.contracts import Contract
from kassay.contracts.candidates import Candidate, titles
from kassay.contracts.conventions import Neighbour
from kassay.contracts.goldens.base import Setting
from kassay.contracts.matching import Results, gaps, says_something, sides_with
from kassay.errors import CaseFailed
from kassay.judge.trial import Trial
from kassay.locate.equivalence import Nudge
from kassay.locate.reading import ReadingMode
from kassay.locate.sides import Sides
from kassay.results import Finding
from kassay.workflows.check.contracted import factory_of, with_signature

_USUAL_TILES = (16, 32, 64, 128, 256, 512, 1024, 2048, 4096)
_MATCH = 1e-4
"""Of an element's size. It leaves room for a constant that is typed with a few digits."""
_CLOSER = 1e-3
"""How much of the op's gap from the contract a candidate may leave."""
_SEEN = 1e-7
_MOST_LEADS = 2
_OFF_TIES = Nudge(draw=1, inputs=2.0**-12)
_SECONDS = 20.0
"""Of processor time."""


class _Unwatched(ReadingMode):
    """A race may be the mistake itself, as when each head of a group stores the gradient of one key head."""

    engine = replace(ReadingMode.engine, checks=False)


@dataclass(frozen=True, kw_only=True)
class _Observed:
    """The op on one case."""

    sides: Sides
    results: Results
    truth: Results
    tiles: Sequence[int]
    _last: dict[object, Results | None] = field(default_factory=dict)

    @property
    def gap(self) -> float:
        return max(gaps(self.results, self.truth).values())

    def expected(self, candidate: Candidate, setting: Setting) -> Results | None:
        if (key := (candidate, setting)) not in self._last:
            self._last.clear()
            self._last[key] = _golden_results(self.sides, candidate, setting)
        return self._last[key]


_Test = Callable[[Candidate, _Observed, Results, float], bool]
"""Of a candidate's results, given the largest gap that counts as none."""


class Diagnosis:
    def __init__(self, contract: Contract, declared: Sequence[Trial], sides_of: Callable[[Trial], Sides]) -> None:
        """`declared` are the cases that are small enough to try every candidate on."""
        self._plain, self._declared, self._sides_of = Candidate(contract), declared, sides_of
        self._observed: dict[object, _Observed | None] = {}
        self._settings: dict[Candidate, Setting] = {}
        """The one with which each was shown."""
        self._searched: dict[object, Candidate | None] = {}
        self._deadline = 0.0

    def of(self, failing: Trial) -> Callable[[Finding], Finding]:
        """What adds the diagnosis to the case's finding, which by then may have its lines."""
        self._deadline = time.process_time() + _SECONDS
        own = self._observe(failing, self._plain)
        if own is not None and own.gap < _SEEN:
            return lambda finding: finding
        witness = failing if own is None else next(filter(self._is_telling, self._declared), failing)
        if (key := _key(witness)) not in self._searched:
            self._searched[key] = self._search(witness)
        if (found := self._searched[key]) is None or not self._explains(found, failing, _fits):
            return lambda finding: finding
        return partial(_with_diagnosis, contract=self._plain.spec, found=found, setting=self._one_setting(found))

    def _one_setting(self, found: Candidate) -> Setting:
        """The one that fits every case. On a single case several may."""
        cases = [seen for trial in self._declared if (seen := self._observe(trial, found))]
        for setting in (self._settings[found], *found.settings(cases[0].tiles if cases else ())):
            expected = ((seen, seen.expected(found, setting)) for seen in cases)
            if not (setting.tile or setting.splits) or all(x and _fits(found, seen, x, _MATCH) for seen, x in expected):
                return setting
        return Setting()

    def _is_telling(self, trial: Trial) -> bool:
        seen = self._observe(trial, self._plain)
        return seen is not None and seen.gap > _MATCH and says_something(seen.results)

    def _search(self, witness: Trial) -> Candidate | None:
        """One difference; or else two, of which the first explains the witness or a whole result of it."""
        leads: list[tuple[Candidate, Trial]] = []
        for candidate in self._plain.further():
            if self._explains(candidate, witness, _is_shown):
                if (against := self._counter_example(candidate)) is None:
                    return candidate
                leads.append((candidate, against))
            elif not (candidate.slips or candidate.redraws) and self._explains(candidate, witness, _cures_a_result):
                leads.append((candidate, witness))
        for lead, against in leads[:_MOST_LEADS]:
            for pair in lead.further():
                is_new = partial(_is_shown, instead_of=lead)
                if self._explains(pair, against, is_new) and self._counter_example(pair) is None:
                    return pair
        return None

    def _counter_example(self, candidate: Candidate) -> Trial | None:
        for trial in self._declared:
            seen = self._observe(trial, candidate)
            if candidate.redraws if seen is None else self._setting(candidate, seen, _MATCH, _fits) is None:
                return trial
        return None

    def _explains(self, candidate: Candidate, trial: Trial, test: _Test) -> bool:
        """Whether it passes the test with a far smaller gap than the contract has."""
        seen, plain = self._observe(trial, candidate), self._observe(trial, self._plain)
        limit = min(_MATCH, _CLOSER * plain.gap) if plain else _MATCH
        if seen is None or (setting := self._setting(candidate, seen, limit, test)) is None:
            return False
        if test is not _fits:
            self._settings[candidate] = setting
        return True

    def _setting(self, candidate: Candidate, seen: _Observed, limit: float, test: _Test) -> Setting | None:
        """Any will do, since a kernel may choose its tiles by the case."""
        for setting in sorted(candidate.settings(seen.tiles), key=lambda each: each != self._settings.get(candidate)):
            if time.process_time() > self._deadline:
                return None
            if (expected := seen.expected(candidate, setting)) is not None and test(candidate, seen, expected, limit):
                return setting
        return None

    def _observe(self, trial: Trial, candidate: Candidate) -> _Observed | None:
        """On the inputs that the candidate takes. None if the op cannot run on them."""
        spec = candidate.spec if candidate.redraws else self._plain.spec
        if (key := (_key(trial), spec)) not in self._observed:
            self._observed[key] = None
            operator = trial.rig.operator
            if not operator.has_own_inputs:
                operator = replace(operator, input_factory=factory_of(spec))
            if not (candidate.redraws and operator.has_own_inputs):
                self._observed[key] = self._run(replace(trial, rig=replace(trial.rig, operator=operator)), spec)
        return self._observed[key]

    def _run(self, trial: Trial, spec: Contract) -> _Observed | None:
        try:
            sides = self._sides_of(trial).with_inputs(_OFF_TIES, lambda values: values)
            blocks = sides.results(_Unwatched(), Nudge(), golden=False).session.block_sizes
            results = sides.custom_op(Nudge(), _Unwatched()).values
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


def _fits(candidate: Candidate, seen: _Observed, expected: Results, limit: float) -> bool:
    spared = seen.truth if any(each.partly for each in candidate.slips) else {}
    return max(gaps(seen.results, expected, spared).values()) <= limit


def _is_shown(
    candidate: Candidate, seen: _Observed, expected: Results, limit: float, instead_of: Candidate | None = None
) -> bool:
    """Whether it fits, and its last difference accounts for some value of the op's."""
    if not (_fits(candidate, seen, expected, limit) and says_something(expected)):
        return False
    last = candidate.causes[-1]
    if last.redraws if isinstance(last, Neighbour) else last.vague:
        return True
    without = seen.truth if instead_of is None else seen.expected(instead_of, instead_of.settings(seen.tiles)[0])
    return without is None or sides_with(seen.results, expected, without, limit)


def _cures_a_result(candidate: Candidate, seen: _Observed, expected: Results, limit: float) -> bool:
    before, after = gaps(seen.results, seen.truth), gaps(seen.results, expected)
    return any(before[name] > _MATCH and after[name] <= limit for name in before)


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
