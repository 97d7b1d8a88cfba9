"""The checkpoints that the user declares on both sides, as a subject of the search."""

import ast
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from kassay.checkpoints.declaring import listening
from kassay.checkpoints.experiment import Experiment, as_array
from kassay.checkpoints.golden import Value
from kassay.checkpoints.pairing import compared
from kassay.checkpoints.placing import wholes
from kassay.checkpoints.search import Reading, State
from kassay.devices.probes import Site, Tile
from kassay.errors import UsageError
from kassay.frames import calling_lines
from kassay.judge.oracle import Golden
from kassay.judge.outputs import ROOT, as_tensor, leaves
from kassay.judge.reference import Mark
from kassay.locate import source
from kassay.locate.edits import callee
from kassay.results import SourceLine
from kassay.tracing.modes import Arguments, Keywords, OpMode, tensors_in, untraced
from kassay.tracing.poison import looks_poisoned


@dataclass(frozen=True)
class _Offer:
    line: SourceLine
    shape: tuple[int, ...]
    dtype: torch.dtype
    copy: Tensor | None


class _Offers(defaultdict[str, list[_Offer]]):
    """What one side offers under each name. It copies the `wanted` ones, or with None all."""

    def __init__(self, wanted: Collection[str] | None) -> None:
        super().__init__(list)
        self._wanted = wanted

    def __call__(self, name: str, given: object) -> None:
        line, tensor = next(iter(calling_lines()), SourceLine("<unknown>", 0)), as_tensor(given)
        if tensor is None or tensor.is_complex():
            raise UsageError(f"{line}: the checkpoint {name!r} must be a real tensor, not a {type(given).__name__}.")
        copy = tensor.clone() if self._wanted is None or name in self._wanted else None
        self[name].append(_Offer(line, tuple(tensor.shape), tensor.dtype, copy))


class _Lineage(OpMode):
    """Follows which checkpoints of the golden each of its tensors was made from."""

    def __init__(self) -> None:
        super().__init__()
        self.offers = _Offers(None)
        self.operands: dict[str, set[str]] = defaultdict(set)
        self._made_from: dict[torch.UntypedStorage, set[str]] = {}

    def offer(self, name: str, given: object) -> None:
        self.offers(name, given)
        self.operands[name] |= self.behind(given)
        for tensor in _dense(given):
            self._made_from[tensor.untyped_storage()] = {name}

    def behind(self, given: object) -> set[str]:
        return set().union(*(self._made_from.get(each.untyped_storage(), ()) for each in _dense(given)))

    def handle(self, op: Any, args: Arguments, kwargs: Keywords) -> Any:
        result, names = op.overload(*args, **kwargs), self.behind((*args, *kwargs.values()))
        for tensor in _dense(result) if names else ():
            self._made_from[tensor.untyped_storage()] = names
        return result


def _dense(given: object) -> list[Tensor]:
    return [tensor for tensor in tensors_in(given) if tensor.layout is torch.strided]


class Declared:
    """It has no sites if neither side declares any, and raises `UsageError` if the sides disagree."""

    reference = "the golden"

    def __init__(self, experiment: Experiment) -> None:
        self._experiment, self._ours = experiment, _Offers(())
        self.first = experiment.run(listening(self._ours))
        self._golden = _Lineage()
        with listening(self._golden.offer):
            self._returned = experiment.run_golden(self._golden)
        if not self.first.faults:
            self._require_agreement()
        self._names = [] if self.first.faults else list(self._ours)
        behind = self._golden.behind([leaf for _, leaf in leaves(self._returned)])
        self.sites: Sequence[Site] = [self._site(at, is_traced=bool(behind)) for at in range(len(self._names))]
        # The op may use what the golden only shows, so a checkpoint that nothing reads counts as a result.
        read = {at for site in self.sites for at in site.operands if at != site.position}
        self.ends: Collection[int] = {at for at, name in enumerate(self._names) if name in behind or at not in read}

    def take(self, positions: Collection[int]) -> Mapping[int, Reading] | None:
        offers = _Offers({self._names[at] for at in positions})
        if not self._experiment.is_undisturbed(self._experiment.run(listening(offers))):
            return None
        return {at: self._read(self.sites[at], offers[self._names[at]]) for at in positions}

    def _site(self, position: int, *, is_traced: bool) -> Site:
        name = self._names[position]
        operands = map(self._names.index, self._golden.operands[name]) if is_traced else range(position)[-1:]
        line = self._ours[name][0].line
        return Site(
            position=position, name=name, line=_maker(line, name), operands=frozenset(operands), related=(line,)
        )

    def _require_agreement(self) -> None:
        ours, theirs = self._ours, self._golden.offers
        if list(ours) != list(theirs):
            alone = [
                f" Only the {side} has {name!r} ({offers[name][0].line})."
                for side, offers, other in (("golden", theirs, ours), ("custom op", ours, theirs))
                for name in offers
                if name not in other
            ]
            raise UsageError(
                f"The two sides must declare the same checkpoints in the same order. The golden has {list(theirs)} "
                f"and the custom op {list(ours)}.{''.join(alone)}"
            )
        for name, offers in ours.items():
            given, wanted = ([each.shape for each in side] for side in (offers, theirs[name]))
            tiles = [Tile((number,), np.zeros(shape or 1)) for number, shape in enumerate(given)]
            if given != wanted and (len(wanted) > 1 or next(wholes(tiles, wanted[0] or (1,)), None) is None):
                raise UsageError(
                    f"The checkpoint {name!r} is {_shapes(given)} in the custom op ({offers[0].line}), which does not "
                    f"make up the golden's {_shapes(wanted)} ({theirs[name][0].line})."
                )

    @cached_property
    def _values(self) -> dict[str, list[Value | None]]:
        def through(golden: Golden, mark: Mark) -> object:
            with listening(offers := _Offers(None)):
                golden.run(mark)
            return {name: [each.copy for each in offers[name]] for name in self._names}

        expectations = self._experiment.measure(through).expectations
        values: dict[str, list[Value | None]] = defaultdict(list)
        for name in self._names:
            dtype = self._ours[name][0].dtype  # It may be narrower than the golden's.
            rounding = torch.finfo(dtype).eps if dtype.is_floating_point else 0.0
            for number, offer in enumerate(self._golden.offers[name]):
                expectation = expectations.get(f"{ROOT}[{name!r}][{number}]")
                words = f"the golden's {name} (line {offer.line.line})"
                values[name].append(None if expectation is None else Value.of(expectation, words, rounding))
        return values

    def _read(self, site: Site, offers: Sequence[_Offer]) -> Reading:
        copies = [offer.copy for offer in offers if offer.copy is not None]
        tiles = [Tile((number,), np.atleast_1d(as_array(copy))) for number, copy in enumerate(copies)]
        values = self._values[site.name]
        pairs = zip([tiles] if len(values) == 1 else ([tile] for tile in tiles), values, strict=False)
        readings = [compared(site, each, value) if each and value else None for each, value in pairs]
        for number, reading in enumerate(readings):
            if reading is not None and reading.since is not None:
                with untraced():
                    if all(bool(looks_poisoned(copy).all()) for copy in copies):
                        evidence = "holds only NaN or the poison of fresh memory, as if never written"
                        reading = replace(reading, state=State.UNWRITTEN, evidence=evidence)
                return replace(reading, since=(number, site.position))
        right = [reading for reading in readings if reading is not None]
        return max(right, key=lambda each: each.error or 0.0, default=Reading(State.UNPAIRED, evidence="is empty"))


def _shapes(shapes: Sequence[tuple[int, ...]]) -> str:
    return str(list(shapes[0])) + (f", {len(shapes)} times" if len(shapes) > 1 else "")


def _maker(line: SourceLine, name: str) -> SourceLine:
    """The statement that last set the variable which a line offers, or that handed it to a kernel."""
    statement, function = source.statement_at(line), source.function_at(line)
    if statement is None or function is None:
        return line
    calls = [offer for node in source.own_nodes(statement) if (offer := _offer(node))]
    own = [call for call in calls if ast.unparse(call[0]) == repr(name)] or calls
    if not own or not isinstance(offered := own[0][1], ast.Name):
        return line
    return SourceLine(line.file, _last_setting(function, {offered.id}, statement.lineno) or line.line)


def _last_setting(function: ast.AST, variables: set[str], before: int) -> int | None:
    earlier = (each for each in ast.walk(function) if isinstance(each, ast.stmt) and each.lineno < before)
    setters = (each for each in earlier if any(_sets(each, variable) for variable in variables))
    last = max(setters, key=lambda each: each.lineno, default=None)
    if isinstance(last, ast.For):  # It only hands out parts of what was made before.
        return _last_setting(function, source.names_in(ast.walk(last.iter)), last.lineno)
    return None if last is None else last.lineno


def _offer(node: ast.AST) -> tuple[ast.expr, ast.expr] | None:
    """The name and the tensor, if this is a call of `kassay.checkpoint`."""
    if not isinstance(node, ast.Call) or callee(node) != "checkpoint":
        return None
    given = dict(zip(("name", "tensor"), node.args, strict=False)) | {each.arg: each.value for each in node.keywords}
    return (given["name"], given["tensor"]) if given.keys() == {"name", "tensor"} else None


def _sets(statement: ast.stmt, variable: str) -> bool:
    if isinstance(statement, ast.Expr):
        is_idle = _offer(statement.value) or callee(statement.value) == "print"
        return not is_idle and variable in source.names_in(ast.walk(statement))
    targets = statement.targets if isinstance(statement, ast.Assign) else [getattr(statement, "target", None)]
    return any(isinstance(x, ast.Name) and x.id == variable for each in targets if each for x in ast.walk(each))
