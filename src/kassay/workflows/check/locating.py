"""The last stage of `check`: shrink each failing case if it is large, and ask for the line at fault."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from kassay.judge.cases import Outcome, Variation
from kassay.judge.dimensions import Dimensions
from kassay.judge.generated import Generator
from kassay.results import Finding, Verdict
from kassay.workflows.check.options import Examiner, Inquest, Outline, Request

_KINDS = (
    "different-formula", "precision", "wrong-values", "non-finite", "never-written", "uninitialised", "shape",
    "out-of-bounds", "store-outside-view", "race", "dtype", "changed-input", "input-not-updated",
)  # fmt: skip
_MOST_FINDINGS, _OTHER_SIZES = 3, 4
_SMALL, _SIZES_TO_TRY = 2**16, (2**14, 2**16, 2**18, 2**20)
"""In elements of all inputs."""
_SECONDS, _FRAGILE_SECONDS = 3.0, 1.0
"""Of processor time, for trying edits."""


class Locator:
    def __init__(
        self, examiner: Examiner, outline: Outline, declared: Mapping[int, Outcome], progress: Callable[[str], object]
    ) -> None:
        self._examiner, self._outline, self._declared, self._progress = examiner, outline, declared, progress

    def locate(self, findings: Sequence[Finding], requests: Mapping[int, Request]) -> list[Finding]:
        """`requests` has the case of each finding, by its position. Findings with one first suspect become one."""
        wanted = [position for position in requests if findings[position].kind in _KINDS]
        wanted = sorted(wanted, key=lambda position: -findings[position].verdict.gravity)[:_MOST_FINDINGS]
        # Shrinking takes verdicts, so it all comes before any edit is tried.
        small = {position: self._shrunk(findings[position], requests[position]) for position in wanted}
        located: dict[int, Finding | None] = dict(enumerate(findings))
        causes: dict[object, tuple[int, Finding]] = {}
        for position in wanted:
            self._progress("Looking for the line")
            finding = self._explained(findings[position], requests[position], small[position], is_first=not causes)
            first, earlier = causes.setdefault(finding.suspects[:1] or position, (position, finding))
            located[position] = None
            if first != position:
                cases = (*earlier.other_cases, finding.case, *finding.other_cases)
                others = [case for number, case in enumerate(cases) if case not in (earlier.case, *cases[:number])]
                finding = replace(earlier, other_cases=tuple(others))
                causes[finding.suspects[:1]] = first, finding
            located[first] = finding
        return [finding for finding in located.values() if finding is not None]

    def _explained(self, finding: Finding, request: Request, small: Request, *, is_first: bool) -> Finding:
        seconds = _SECONDS if is_first and finding.verdict is not Verdict.FRAGILE else _FRAGILE_SECONDS
        if request.variation is not None and request.variation.layout is not None:
            seconds = 0.0  # No small edit teaches a kernel strides.
        generated = (request,) * (request.variation is not None)
        to_cure = (*generated, *(Request(index=index) for index in self._declared), *self._resized(request.index))
        inquest = Inquest(request=small, seconds=seconds, to_cure=to_cure, whole=request)
        explained = self._examiner.explain(finding, inquest)
        if small is not request and small.variation is not None and explained.suspects:
            explained = replace(
                explained, message=f"{explained.message}\nLocated on the smaller case {small.variation}."
            )
        return explained

    def _resized(self, index: int) -> list[Request]:
        """An edit may fit the declared sizes by chance."""
        declared = self._declared[index]
        chosen = self._generator(index).sizes()[:_OTHER_SIZES]
        return [Request(index=index, variation=variation, declared=declared) for variation in chosen]

    def _generator(self, index: int) -> Generator:
        dimensions = Dimensions.of(self._outline.cases[index], self._outline.cases)
        return Generator(dimensions, self._outline.limits, self._declared[index].block_sizes, ())

    def _shrunk(self, finding: Finding, request: Request) -> Request:
        case = self._outline.cases[request.index]
        if request.variation is not None or case.elements <= _SMALL:
            return request
        declared = self._declared[request.index]
        generator = self._generator(request.index)
        tried = (generator.modest(elements) for elements in _SIZES_TO_TRY)
        for sizes in {str(sizes): sizes for sizes in tried if sizes}.values():
            self._progress("Shrinking the failing case")
            smaller = replace(request, variation=Variation(sizes=sizes), declared=declared)
            # Plain wrong values are those that float64 has not been asked about.
            if any(finding.kind in (fault.kind, "wrong-values") for fault in self._examiner.examine(smaller).faults):
                return smaller
        return request
