"""Run the generated cases of one declared case, and shrink those that fail."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace

from kassay.judge.cases import INAPPLICABLE, LAYOUTS, VALUES, Outcome, Variation
from kassay.judge.dimensions import Dimensions
from kassay.judge.generated import Generator
from kassay.results import CaseResult, Finding, Verdict
from kassay.workflows.check.options import Examiner, Outline, Request

_LOSSES = ("crash", "timeout")


class Exploration:
    def __init__(
        self, examiner: Examiner, outline: Outline, request: Request, progress: Callable[[str], object]
    ) -> None:
        """`request` names the declared case, and holds its outcome."""
        assert request.declared is not None
        self._examiner, self._outline, self._progress = examiner, outline, progress
        self.request, self._declared = request, request.declared
        self._dimensions = Dimensions.of(outline.cases[request.index], outline.cases)
        self._generator = Generator(
            self._dimensions, outline.limits, request.declared.block_sizes, request.declared.thresholds
        )
        self.cases: list[CaseResult] = []
        self.failures: list[tuple[Variation, Finding]] = []
        self.declined: list[str] = []
        """Each case that was not judged, with the reason."""

    def explore(self) -> None:
        """Layouts and values are tried at sizes that have passed, so that each failure has one reason."""
        passed = [variation.sizes for variation in self._try(self._generator.sizes())]
        if self.failures:  # Other sizes may have passed by a narrow margin, and would show the same fault again.
            passed = []
        ragged = passed[0] if passed and len(passed[0]) == len(self._dimensions.free) else self._generator.modest()
        if ragged and ragged not in passed and not self._try([Variation(sizes=ragged)]):
            ragged = {}
        self._try(self._generator.layouts(ragged))
        if self._outline.varies_weights:
            self._try([Variation(sizes=ragged, weights="other")])
        if self._outline.varies_values:
            longest = max(passed, key=self._length, default=ragged)
            across_blocks = self._generator.values(longest) if longest != ragged else []
            self._try(self._generator.values(ragged) + [v for v in across_blocks if v.values in ("ascending", "tied")])

    def repeat(self, variation: Variation) -> Outcome:
        self._dimensions.resized(variation.sizes)
        outcome = self._run(variation)
        fault = self._fault(outcome)
        self._record(variation, outcome, fault)
        if fault is not None:
            self.failures.append((variation, self._fragile(variation, fault)))
        return outcome

    def _length(self, sizes: Mapping[str, int]) -> tuple[int, int]:
        """Reductions and scans mostly run along the last axis of the first input."""
        case = self._dimensions.resized(sizes)
        return (case.shapes[0] or (0,))[-1] if case.shapes else 0, case.elements

    def _try(self, variations: Iterable[Variation]) -> list[Variation]:
        """Run one family of variations, and return those that pass. The first failure of each kind is kept."""
        passed: list[Variation] = []
        seen: dict[object, int] = {}
        for variation in variations:
            self._progress(f"Generated case {len(self.cases) + len(self.declined) + 1}")
            outcome = self._run(variation)
            fault = self._fault(outcome)
            # In whatever way views fail, it is because strides or offsets are mishandled.
            cause = None if fault is None or variation.layout else (fault.verdict, fault.suspects[:1])
            if fault is not None and cause not in seen and not self._is_confirmed(variation, fault):
                outcome, fault = Outcome(), None
            self._record(variation, outcome, fault)
            if fault is None:
                passed += [] if outcome.declined else [variation]
            elif cause in seen:
                shrunk, first = self.failures[seen[cause]]
                others = (*first.other_cases, self._labels(variation))
                self.failures[seen[cause]] = shrunk, replace(first, other_cases=others)
            else:
                seen[cause] = len(self.failures)
                self.failures.append(self._shrunk(variation, fault))
            if fault is not None and fault.kind == "timeout":
                break
        return passed

    def _run(self, variation: Variation) -> Outcome:
        return self._examiner.examine(replace(self.request, variation=variation))

    def _fault(self, outcome: Outcome) -> Finding | None:
        """The gravest finding that the declared case did not have too."""
        known = {(finding.kind, finding.suspects) for finding in self._declared.findings}
        new = (each for each in outcome.findings if each.verdict.gravity and (each.kind, each.suspects) not in known)
        return max(new, key=lambda finding: finding.verdict.gravity, default=None)

    def _is_confirmed(self, variation: Variation, fault: Finding) -> bool:
        """Among dozens of small cases, rounding alone will now and then pass its limit. It will not do so twice."""
        if fault.kind not in ("wrong-values", "precision"):
            return True
        return any(self._fault(self._run(replace(variation, draw=draw))) for draw in range(1, 4))

    def _shrunk(self, variation: Variation, fault: Finding) -> tuple[Variation, Finding]:
        def fails(smaller: Variation) -> bool:
            nonlocal fault
            self._progress("Shrinking a generated case")
            found = self._fault(self._run(smaller))
            if found is None or (found.kind, found.suspects[:1]) != (fault.kind, fault.suspects[:1]):
                return False
            # A view or odd values must still be what makes it fail.
            if smaller.traits and self._fault(self._run(Variation(sizes=smaller.sizes))):
                return False
            fault = found
            return True

        if fault.kind not in _LOSSES:
            variation = self._generator.shrink(variation, fails)
        return variation, self._fragile(variation, fault)

    def _record(self, variation: Variation, outcome: Outcome, fault: Finding | None) -> None:
        if outcome.declined not in ("", INAPPLICABLE):
            first, *rest = (
                outcome.declined.splitlines()
            )  # A compiler's error gives its place first, and its cause last.
            self.declined.append(f"{variation}: {' '.join([first, *rest[-1:] * first.endswith(':')])[:200]}")
        elif not outcome.declined:
            verdict = Verdict.PASSED if fault is None else Verdict.FRAGILE
            self.cases.append(CaseResult(labels=self._labels(variation), verdict=verdict, generated=True))

    def _labels(self, variation: Variation) -> dict[str, object]:
        return {**self._dimensions.resized(variation.sizes).labels, **variation.sizes, **variation.traits}

    def _fragile(self, variation: Variation, fault: Finding) -> Finding:
        remedy = ""
        if variation.weights is not None:
            what = "with other values for the weights that start as constants, such as a norm's ones and zeros"
        elif variation.values is not None:
            what, remedy = f"with {VALUES[variation.values]}", "values"
        elif variation.layout is not None:
            what, remedy = f"whose inputs are {LAYOUTS[variation.layout]}", "layouts"
        else:
            what, remedy = "of another size", "sizes"
        message = f"Right as declared, but not on a generated case {what}.\n{fault.message}"
        if remedy and not self._outline.is_answer:  # A problem has no DOMAIN.
            message += f"\nIf the op is not meant for such inputs, make it refuse them, or narrow DOMAIN.{remedy}."
        return replace(fault, verdict=Verdict.FRAGILE, message=message, case=self._labels(variation))
