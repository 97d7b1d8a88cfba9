"""Load a KernelBench problem and its answer."""

import functools
import types
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, redirect_stdout, suppress
from dataclasses import dataclass, replace
from io import StringIO
from typing import Any

import torch
from torch import Tensor

from kassay.errors import CaseFailed, KassayError, UsageError
from kassay.frames import describe, raised_at
from kassay.operators.importing import make_importable
from kassay.operators.model import Operator
from kassay.operators.operator_file import argument_keys
from kassay.operators.problems.constants import MAKERS, Source, literals_of, variable_of
from kassay.operators.problems.languages import require_runnable
from kassay.operators.problems.measuring import CutShort, Measuring
from kassay.operators.problems.models import make_models
from kassay.operators.problems.problem import LOADING, Doubt, Problem, Setting, follows_labels, note, shown_shapes
from kassay.operators.problems.shrinking import Literals, Sizes, changes, is_batch, shrink
from kassay.operators.problems.weights import tensors_of
from kassay.results import Finding, Verdict
from kassay.tracing.modes import map_tensors, tensors_in
from operator_api import Domain, OperatorCase, RuntimeContext

_REAL_ELEMENTS, _REAL_WHILE_SHRINKING = 2**21, 2**14
_LONG_RUN = 256
"""What each element of the inputs is taken to cost in a model that was too long to be measured whole."""
_LONG_CASE = 4
"""The case that keeps the longest axis may be this many times the limit."""


@dataclass(frozen=True)
class _Extent:
    shapes: tuple[tuple[int, ...], ...]
    elements: int
    """Of the inputs, the weights and the largest value between."""
    cost: float


def load_kernelbench(problem: Source, answer: Source, setting: Setting) -> Problem:
    """The two may be one."""
    _require_parts(problem, answer)
    languages = require_runnable([answer.tree], setting)
    for folder in {problem.path.parent, answer.path.parent}:
        make_importable(folder)
    declared = problem.sizes
    shared = {name for name, size in answer.sizes.items() if declared.get(name) == size}
    own = {*MAKERS, *map(variable_of, shared), *["Model"] * answer.defines("ModelNew")}
    literals = literals_of([answer.tree], own)
    read = problem.read_by_models() | answer.read_by_models() | {"get_init_inputs"}
    free = [name for name in declared if variable_of(name) not in read]

    chosen = _Sizing(problem, setting, literals).cases(free)
    sizes = chosen[0][0]
    setting.require_room(max(extent.elements for _, extent in chosen))

    def names_at(sizes: Sizes, prefix: str) -> tuple[dict[str, Any], dict[str, Any]]:
        """Those of the problem, and those of the answer."""
        exports = vars(problem.run(f"{prefix}_problem", sizes))
        if answer is problem:
            return exports, exports
        # KernelBench runs both files in one namespace, and answers rely on it. A copy keeps the golden out of reach.
        names = vars(problem.run(f"{prefix}_shared", sizes))
        known = {name: value for name, value in names.items() if not name.startswith("__") and name != "ModelNew"}
        return exports, vars(answer.run(f"{prefix}_answer", {name: sizes[name] for name in shared}, known))

    exports, theirs = names_at(sizes, "kassay")

    @contextmanager
    def hollow(is_whole: bool) -> Iterator[Callable[[], object]]:
        # At the shrunk sizes no tensor is real, so whatever fails for want of values fails there too.
        with Measuring(_REAL_WHILE_SHRINKING * is_whole) as measuring, torch.no_grad(), redirect_stdout(StringIO()):
            ours, others = names_at(declared if is_whole else sizes, "kassay_hollow")
            model = others.get("ModelNew", others["Model"])(*_init_inputs(ours))
            arguments = _listed(ours["get_inputs"]())
            measuring.restart(may_stop=True)
            yield lambda: model(*arguments)
        if measuring.was_cut:
            raise CutShort

    @functools.lru_cache(maxsize=4)
    def inputs_maker(changed: tuple[tuple[str, int], ...]) -> Callable[[], Any]:
        return problem.run("kassay_resized", sizes | dict(changed)).get_inputs if changed else exports["get_inputs"]

    def inputs(labels: Mapping[str, int]) -> tuple[Any, ...]:
        made = _listed(inputs_maker(tuple((name, size) for name, size in labels.items() if size != sizes[name]))())
        return map_tensors(lambda tensor: tensor.to(setting.device), made)

    def constructor(kind: Any) -> Callable[[], torch.nn.Module]:
        def construct() -> torch.nn.Module:
            setting.reseed(0)
            with _reported("get_init_inputs"):
                arguments = map_tensors(lambda tensor: tensor.to(setting.device), _init_inputs(exports))
            setting.reseed(0)
            with _reported(f"The constructor of {getattr(kind, '__name__', kind)}"), torch.no_grad():
                model = kind(*arguments)
            if not isinstance(model, torch.nn.Module):
                raise UsageError(f"{kind.__name__} must be a torch.nn.Module, and it makes a {type(model).__name__}.")
            return model

        return construct

    doubts = _doubts(declared, sizes, literals)
    kinds = exports["Model"], theirs.get("ModelNew", theirs["Model"])
    models = make_models(constructor(kinds[0]), constructor(kinds[1]), lambda: inputs({}), setting)
    axes = {size for shape in chosen[0][1].shapes for size in shape}
    named = [name for name, size in sizes.items() if size > 1 and (size in axes or size != declared[name])]
    cases = [_case({name: each[name] for name in named}, extent) for each, extent in chosen]

    def input_factory(case: OperatorCase, _: RuntimeContext) -> tuple[Any, ...]:
        return inputs(case.labels)

    operator = Operator(
        name=problem.path.stem,
        make_cases=lambda _: cases,
        golden=models.golden,
        custom_op=models.answer,
        input_factory=input_factory,
        overwrites=argument_keys(exports.get("OVERWRITES")),
        approximate=exports.get("APPROXIMATE") is True,
        domain=Domain(
            sizes={name: (sizes[name],) for name in named if name not in free},
            accepts=lambda case: follows_labels(case, cases),
            layouts=(),
            free_inputs=range(len(chosen[0][1].shapes) + 16),
        ),
    )
    if (reweighted := models.reweighted) is not None:
        operator = replace(operator, reweighted=functools.cache(lambda: _with_sides(operator, reweighted)))
    shrunk = changes(declared, sizes)
    return Problem(
        operator=operator,
        sources={problem.path, answer.path},
        notes=[note("shrunk", f"Sizes were shrunk to fit: {shrunk}.")] * bool(shrunk) + list(models.notes),
        not_checked=["the problem's own sizes (they were shrunk)"] * bool(shrunk) + list(models.not_checked),
        doubts=[*doubts, *models.doubts],
        languages=languages,
        hollow=hollow if shrunk and setting.emulated and problem.may_run_again and answer.may_run_again else None,
    )


def _with_sides(operator: Operator, make: Callable[[], tuple[Any, Any]]) -> Operator:
    """If a constructor refuses the other weights, the golden says so, and the case is left out with that reason."""
    try:
        golden, custom_op = make()
    except CaseFailed as failure:

        def refuse(*_: object, failure: CaseFailed = failure, **__: object) -> None:
            raise failure

        return replace(operator, golden=refuse)
    return replace(operator, golden=golden, custom_op=custom_op)


def _require_parts(problem: Source, answer: Source) -> None:
    for name in ("Model", "get_inputs"):
        if not problem.defines(name):
            hint = " Name the problem first, and then the answer." * problem.defines("ModelNew")
            raise UsageError(f"{problem.path.name} defines no {name}, so it is not a KernelBench problem.{hint}")
    if answer is problem and not answer.defines("ModelNew"):
        raise UsageError(f"{problem.path.name} is a KernelBench problem with no ModelNew. Name its answer after it.")
    if not (answer.defines("ModelNew") or answer.defines("Model")):
        raise UsageError(f"{answer.path.name} defines neither ModelNew nor Model, so it is not an answer.")


class _Sizing:
    def __init__(self, problem: Source, setting: Setting, literals: Literals) -> None:
        self._problem, self._setting, self._literals = problem, setting, literals
        self._extents: dict[tuple[int, ...], _Extent | None] = {}

    def cases(self, free: Sequence[str]) -> list[tuple[Sizes, _Extent]]:
        """Sizes that fit. If it can, a second case keeps the longest axis whole, for kernels with a cap on it."""
        declared = self._problem.sizes
        with _reported("The problem"):
            whole = self._measure(declared, _REAL_ELEMENTS)
        # The steps are measured with fewer real tensors, and must be compared with their like.
        if whole.cost <= self._setting.limit or self._cost(declared) is None:
            self._extents[tuple(declared.values())] = whole
        chosen = [sizes := shrink(declared, self._cost, self._setting, self._literals)]
        longest = max((size for name, size in declared.items() if not is_batch(name)), default=0)
        long = [name for name, size in declared.items() if size == longest]
        # A few rows are no fair test of a kernel whose tiles were made to divide the declared sizes.
        if set(long) <= set(free) and long and sizes[long[0]] < longest and not self._literals.has_tiles:
            start = sizes | dict.fromkeys(long, longest)
            fixed = [
                name for name in declared if name in long or name not in free or declared[name] in self._literals.others
            ]
            thin = shrink(start, self._cost, self._setting, self._literals, fixed)
            if (cost := self._cost(thin)) is not None and cost <= _LONG_CASE * self._setting.limit:
                chosen.append(thin)
        return [(each, extent) for each in chosen if (extent := self._extents[tuple(each.values())]) is not None]

    def _cost(self, sizes: Sizes) -> float | None:
        if (key := tuple(sizes.values())) not in self._extents:
            self._extents[key] = None
            with suppress(Exception):
                self._extents[key] = self._measure(sizes, _REAL_WHILE_SHRINKING)
        extent = self._extents[key]
        return None if extent is None else extent.cost

    def _measure(self, sizes: Sizes, real_elements: int) -> _Extent:
        with suppress(RuntimeError):  # Some ops, such as an LSTM, refuse real tensors beside hollow ones.
            return self._run(sizes, real_elements)
        return self._run(sizes, 0)

    def _run(self, sizes: Sizes, real_elements: int) -> _Extent:
        """If the problem needs the values of a large tensor, what came before that counts."""
        inputs: list[Tensor] = []
        weights: list[Tensor] = []
        with Measuring(real_elements) as measuring, torch.no_grad(), redirect_stdout(StringIO()), suppress(CutShort):
            module: types.ModuleType = self._problem.run("kassay_measured", sizes)
            inputs = tensors_in(arguments := _listed(module.get_inputs()))
            model = module.Model(*_init_inputs(vars(module)))
            weights = [tensor for *_, tensor in tensors_of(model)] if isinstance(model, torch.nn.Module) else []
            measuring.restart(may_stop=True)
            model(*arguments)
        elements = sum(tensor.numel() for tensor in (*inputs, *weights)) + measuring.largest
        unseen = _LONG_RUN * sum(tensor.numel() for tensor in inputs) * measuring.is_long
        return _Extent(tuple(tuple(tensor.shape) for tensor in inputs), elements, elements + measuring.work + unseen)


def _case(labels: Mapping[str, int], extent: _Extent) -> OperatorCase:
    return OperatorCase(shown_shapes(extent.shapes, labels), labels)


def _doubts(declared: Mapping[str, int], sizes: Sizes, literals: Literals) -> list[Doubt]:
    spelled = {name: size for name, size in declared.items() if size != sizes[name] and size in literals.others}
    listed = ", ".join(f"{size} ({name})" for name, size in spelled.items())
    words = f"The answer spells out {listed}, which was shrunk, so it may be right at the problem's own sizes."
    verdicts = (Verdict.ERROR, Verdict.WRONG, Verdict.UNSAFE)
    return [Doubt(verdicts, f"{words} Raise --max-elements to see.")] * bool(spelled)


def _init_inputs(exports: Mapping[str, Any]) -> tuple[Any, ...]:
    return _listed(exports["get_init_inputs"]()) if "get_init_inputs" in exports else ()


def _listed(made: Any) -> tuple[Any, ...]:
    if made is not None and not isinstance(made, list | tuple):
        raise UsageError(f"get_inputs and get_init_inputs must return lists, and one returns a {type(made).__name__}.")
    return tuple(made or ())


@contextmanager
def _reported(what: str) -> Iterator[None]:
    try:
        yield
    except KassayError:
        raise
    except (Exception, SystemExit) as error:
        message = f"{what} raised {describe(error)}"
        finding = Finding(kind="exception", verdict=Verdict.ERROR, message=message, suspects=raised_at(error))
        raise CaseFailed(finding, LOADING) from error
