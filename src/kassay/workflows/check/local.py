"""Run an operator's cases in this process."""

import hashlib
import io
import reprlib
import sys
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, redirect_stdout
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path

import numpy
import torch

from kassay.checkpoints.bisection import bisect
from kassay.checkpoints.wording import Bisection
from kassay.devices.base import Device
from kassay.devices.clock import without_collection
from kassay.errors import CaseFailed, UsageError
from kassay.frames import describe, is_users
from kassay.judge.cases import LAYOUTS, VALUES, Case, Outcome, require_known
from kassay.judge.compare import Tolerance
from kassay.judge.dimensions import Dimensions
from kassay.judge.generated import Limits
from kassay.judge.rig import Rig, runtime_of, seed_generators
from kassay.judge.tampering import TorchFunctions
from kassay.judge.trial import Trial
from kassay.locate.explanation import explain
from kassay.locate.location import Search
from kassay.locate.patching import Patcher
from kassay.locate.rounding import with_formula
from kassay.locate.sides import Sides
from kassay.locate.tiling import with_tiling
from kassay.operators.model import Operator
from kassay.results import Finding
from kassay.workflows.check.diagnosis import Diagnosis
from kassay.workflows.check.options import CheckOptions, Inquest, Outline, Request, needs_formula, without_line
from kassay.workflows.check.stepping import in_step
from kassay.workflows.check.versions import versions
from operator_api import Domain, OperatorCase

_FORMULA = "the formula in float64 (on a device, only the command checks it)"
_DIAGNOSED_ELEMENTS = 2**19


class LocalExaminer:
    """Make and use it inside `device.activate()`."""

    def __init__(
        self,
        operator: Operator,
        device: Device,
        options: CheckOptions,
        functions: TorchFunctions,
        *,
        sources: Iterable[str] = (),
        announce: Callable[[str], object] = str,
        is_disposable: bool = False,
    ) -> None:
        """`functions` is to be made before any of the user's code runs. A disposable process ends with the check."""
        self._is_disposable = is_disposable
        functions.restore()
        shown = torch.empty(0, device=device.torch_device).device  # By the name that the pretence gives it.
        by_rule = options.atol is None and options.rtol is None
        tolerance = None if by_rule else Tolerance(options.atol or 0.0, options.rtol or 0.0)
        self._rig = Rig(
            operator=operator,
            device=device,
            runtime=replace(runtime_of(device), device=shown),
            tolerance=tolerance,
            announce=announce,
            functions=functions,
        )
        self._seed = options.seed
        self._sources = {Path(file).name: _file_hash(file) for file in sources}
        self._declared = self._make_cases()
        self._cases = tuple(map(Case.of, self._declared))

    @property
    def rig(self) -> Rig:
        return self._rig

    def outline(self) -> Outline:
        operator, device = self._rig.operator, self._rig.device
        where = device.platform()
        races = (
            ["races between ranks that a late start does not show"] if operator.shmem and device.team.size > 1 else []
        )
        formula = [_FORMULA] * (not device.emulated and not self._is_disposable)
        return Outline(
            name=operator.name,
            cases=self._cases,
            limits=_limits(operator.domain, self._cases, gradients=operator.gradients),
            platform=replace(where, versions={**versions(), **where.versions}),
            not_checked=(*device.not_checked, *races, *formula, *operator.not_checked),
            sources=self._sources,
            varies_values=operator.input_factory is None or bool(operator.domain.free_inputs),
            varies_weights=operator.reweighted is not None,
        )

    def trial(self, request: Request) -> Trial:
        case, variation = self._declared[request.index], request.variation
        if variation is not None and variation.sizes:
            case = self._resized(request.index, variation.sizes)
        entropy = (self._seed % 2**64, request.index, variation.draw if variation else 0)
        team, save_to = self._rig.team, request.save_to
        # Each rank has its own values, or else an op that takes another rank's part would pass.
        seed = int(numpy.random.SeedSequence(entropy).generate_state(team.size)[team.rank])
        if save_to is not None and team.size > 1:
            save_to = save_to.with_stem(f"{save_to.stem}-rank-{team.rank}")
        declared, operator = request.declared, self._rig.operator
        has_other_values = operator.has_own_inputs or (variation is not None and variation.values is not None)
        if declared is not None and operator.contract is not None and not has_other_values:
            declared = replace(declared, finite=False)  # A contract's infinities are meant, as in an empty row's LSE.
        rig = self._rig
        if variation is not None and variation.weights:
            if rig.operator.reweighted is None:
                raise UsageError("--variation asks for other weights, and here none starts as a constant.")
            rig = replace(rig, operator=rig.operator.reweighted())
        return Trial(rig=rig, case=case, seed=seed, variation=variation, declared=declared, save_to=save_to)

    def examine(self, request: Request) -> Outcome:
        trial, variation = self.trial(request), request.variation
        if variation is not None and variation.sizes and (accepts := self._rig.operator.domain.accepts) is not None:
            with _invalid_on_failure(), self._rig.stage("DOMAIN.accepts"):
                accepted = accepts(trial.case)
            if not self._rig.team.all(accepted):
                return Outcome(declined="it is outside the file's DOMAIN")
        outcome = trial.run()
        if not (self._rig.device.emulated and needs_formula(request, outcome)):
            return outcome
        return self.compare_formulas(request, outcome)

    def compare_formulas(self, request: Request, outcome: Outcome) -> Outcome:
        """`outcome` is what came of the case in its declared dtypes, here or on another device."""
        may_differ = "APPROXIMATE" if self._rig.operator.approximate else "The tolerance" if self._rig.tolerance else ""
        quietly = request.variation is not None
        compare = partial(with_formula, outcome, may_differ=may_differ, quietly=quietly)
        return in_step(self._rig.team, outcome, lambda: _sides(self.trial(request)), compare)

    def explain(self, finding: Finding, inquest: Inquest) -> Finding:
        if self._rig.device.language is not None:
            return self.bisect(finding, inquest).finding
        if not self._rig.device.emulated:
            return finding
        # The op runs hundreds of times, and a full collection takes as long as fifty of those runs.
        with without_collection(), redirect_stdout(io.StringIO()):
            diagnosed = self._diagnosed(inquest.request)  # Before any edit is tried.
            try:
                explained = self._explained(finding, inquest)
                return diagnosed(with_tiling(explained, lambda: _sides(self.trial(inquest.whole))))
            except Exception as error:  # The verdict stands without its line.
                return diagnosed(without_line(finding, describe(error)))

    def _diagnosed(self, request: Request) -> Callable[[Finding], Finding]:
        try:
            return replace if self._rig.operator.contract is None else self._diagnosis.of(self.trial(request))
        except Exception as error:
            words = f"The search for a known mistake failed: {describe(error)}"
            return lambda finding: replace(finding, message=f"{finding.message}\n{words}")

    @cached_property
    def _diagnosis(self) -> Diagnosis:
        small = (index for index, case in enumerate(self._cases) if case.elements <= _DIAGNOSED_ELEMENTS)
        return Diagnosis(self._rig.operator.contract, [self.trial(Request(index=index)) for index in small], _sides)

    def bisect(self, finding: Finding, inquest: Inquest, keep: Path | None = None) -> Bisection:
        def is_cured() -> bool:
            return not any(self.examine(request).faults for request in inquest.to_cure)

        try:
            return bisect(finding, self.trial(inquest.request), is_cured, inquest.seconds, keep)
        except UsageError:
            raise
        except Exception as error:  # The verdict stands without its line.
            return Bisection(without_line(finding, describe(error)))

    def _explained(self, finding: Finding, inquest: Inquest) -> Finding:
        trial, patcher = self.trial(inquest.request), Patcher()
        sides, search = _sides(trial), Search(seconds=inquest.seconds, on_host=self._is_disposable, patcher=patcher)
        explained = explain(finding, sides, lambda: trial.oracle(sides.values), search)
        if explained.edit is not None:
            with patcher.applied(explained.edit):
                if any(self.examine(request).faults for request in inquest.to_cure):
                    return replace(explained, edit=None)
        return explained

    def _make_cases(self) -> list[OperatorCase]:
        seed_generators(self._rig.device, self._seed)
        with _invalid_on_failure(), self._rig.stage("make_cases"):
            made = self._rig.operator.make_cases(self._rig.runtime)
            cases = list(made) if isinstance(made, Iterable) else None
        if cases is None or not all(isinstance(case, OperatorCase) for case in cases):
            raise UsageError(f"make_cases must return a list of OperatorCase, not {reprlib.repr(cases or made)}.")
        if not cases:
            raise UsageError("make_cases returned no cases, so there is nothing to check.")
        for case in cases:
            if not (isinstance(case.input_shapes, Sequence) and isinstance(case.labels, Mapping)):
                raise UsageError(f"An OperatorCase takes a tuple of shapes and a dictionary of labels, not {case}.")
        return cases

    def _resized(self, index: int, sizes: Mapping[str, int]) -> OperatorCase:
        declared, plain = self._declared[index], self._cases[index]
        resized = Dimensions.of(plain, self._cases).resized(sizes)
        shapes = zip(declared.input_shapes, resized.shapes, strict=True)
        labels = {name: size for name, size in resized.labels.items() if size != plain.labels[name]}
        return replace(
            declared,
            input_shapes=tuple(old if new is None else new for old, new in shapes),
            labels={**declared.labels, **labels},
        )


def _sides(trial: Trial) -> Sides:
    values = trial.draw()
    assert values is not None
    operator = replace(trial.rig.operator, gradients=trial.compares_gradients)
    return Sides(replace(trial.rig, operator=operator), trial.case, values.compacted(), trial.seed)


@contextmanager
def _invalid_on_failure() -> Iterator[None]:
    try:
        yield
    except CaseFailed as failure:
        where = "".join(f"{line}: " for line in failure.finding.suspects[:1])
        raise UsageError(where + failure.finding.message) from failure


def _limits(domain: Domain, cases: Sequence[Case], *, gradients: bool) -> Limits:
    sizes: dict[str, Sequence[int]] = {}
    for label, allowed in domain.sizes.items():
        if not any(label in case.labels for case in cases):
            raise UsageError(f"DOMAIN.sizes names {label!r}, but the labels are {list(cases[0].labels)}.")
        is_range = isinstance(allowed, range) and allowed.step > 0
        if not (isinstance(allowed, Collection) and allowed and (is_range or all(type(s) is int for s in allowed))):
            raise UsageError(f"DOMAIN.sizes[{label!r}] must be a range or a tuple of integers, not {allowed!r}.")
        sizes[label] = allowed if isinstance(allowed, range) and is_range else sorted(allowed)
    layouts = list(LAYOUTS if domain.layouts is None else domain.layouts)
    values = list(VALUES if domain.values is None else domain.values)
    require_known(layouts, LAYOUTS, "DOMAIN.layouts")
    require_known(values, VALUES, "DOMAIN.values")
    return Limits(sizes=sizes, layouts=[each for each in layouts if gradients or each != "expanded"], values=values)


def imported_sources(before: Collection[str]) -> list[str]:
    """The user's files among the modules that have been imported, but for the modules named in `before`."""
    modules = [module for name, module in list(sys.modules.items()) if name not in before]
    files = (vars(module).get("__file__") for module in modules if hasattr(module, "__dict__"))
    return sorted({file for file in files if isinstance(file, str) and is_users(file) and Path(file).is_file()})


def _file_hash(file: str) -> str:
    return hashlib.sha256(Path(file).read_bytes()).hexdigest()
