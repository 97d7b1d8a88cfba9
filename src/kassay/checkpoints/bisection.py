"""Choose the front end for one failing case, search, and word the answer."""

import ast
import sys
import tempfile
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path

import numpy as np

from kassay.checkpoints.curing import Curing, scalars_feeding
from kassay.checkpoints.declared import Declared
from kassay.checkpoints.experiment import Experiment
from kassay.checkpoints.golden import MOST_ELEMENTS, MOST_VALUES
from kassay.checkpoints.probed import Probed
from kassay.checkpoints.search import Search, State
from kassay.checkpoints.wording import Bisection, suspects_of, worded
from kassay.devices.languages import Language
from kassay.devices.probes import Role
from kassay.errors import KernelError
from kassay.judge.trial import Trial
from kassay.judge.yardstick import LIMIT
from kassay.locate import source
from kassay.results import Finding, SourceLine

_EDITING = 5
"""A run on an interpreter is that much slower than one on the engine, for which the seconds are given."""


def bisect(
    finding: Finding, trial: Trial, is_cured: Callable[[], bool], seconds: float, keep: Path | None
) -> Bisection:
    """`is_cured` says whether every case passes, and `keep` is a folder for the instrumented copies."""
    experiment, device = Experiment(trial), trial.rig.device
    declared = Declared(experiment)
    if declared.first.faults or experiment.oracle.accepts(declared.first):
        return Bisection(finding, is_searched=False)
    if trial.rig.tolerance is not None and 0 < (experiment.oracle.yardsticks(declared.first) or 0) <= LIMIT:
        words = "Rounding explains this difference, so no op is wrong: the tolerance is tighter than the arithmetic."
        return Bisection(replace(finding, message=f"{finding.message}\n{words}"))
    scratch = tempfile.TemporaryDirectory(prefix="kassay-") if keep is None else nullcontext(keep)
    with scratch as folder, np.errstate(all="ignore"):
        if declared.sites:
            return _with_declared(finding, declared)
        if device.language is not None:
            return _with_probe(finding, experiment, device.language, Path(folder), is_cured, seconds)
        if "triton" in sys.modules and not device.emulated:
            from kassay.checkpoints.replaying import against_engine

            return against_engine(finding, experiment, Path(folder))
    return Bisection(finding, is_searched=False)


def _with_declared(finding: Finding, declared: Declared) -> Bisection:
    search = Search(declared).run().read_all()
    if wrong := search.wrong:
        suspects, closing = suspects_of(search), "The fault is in what makes it, after the last right checkpoint."
        if search.readings[wrong[0]].state in (State.UNWRITTEN, State.ZERO):
            closing = "Make sure that the kernel fills this checkpoint. If it does not, the fault may come later."
            suspects += [search.sites[at].line for at in wrong[1:2]]
        return worded(finding, search, suspects, closing)
    last = declared.sites[-1]
    closing = f"The result is made from right checkpoints, so the fault is after {last.name} ({last.related[0]})."
    return worded(finding, search, [*suspects_of(search), *_lines_after(last.related[0])], closing)


def _with_probe(
    finding: Finding,
    experiment: Experiment,
    language: Language,
    folder: Path,
    is_cured: Callable[[], bool],
    seconds: float,
) -> Bisection:
    subject = Probed(experiment, language.probe(), folder)
    if subject.first.faults:
        raise KernelError(subject.first.faults[0])
    if not subject.sites:
        return Bisection(finding, is_searched=False)
    if not subject.ends:
        return Bisection(replace(finding, message=f"{finding.message}\nNo kernel writes to any of its arguments."))
    search = Search(subject).run()
    suspects, closing = suspects_of(search), []
    if not search.wrong:
        launch = next((site.line for site in reversed(subject.sites) if site.role is Role.INPUT), None)
        suspects += _lines_after(launch) if launch else []
        closing.append("What the kernels write are values of the golden, so the fault is in what the host does next.")
    if not subject.golden.is_whole:
        limits = f"{MOST_VALUES:,} values or {MOST_ELEMENTS:,} elements"
        closing.append(f"The golden has over {limits}, so its later ones were not seen. Declare a smaller case.")
    edit = None
    if language.interpreted:
        later = {search.sites[at].line for at in search.wrong[1:] if search.sites[at].role is Role.COMPUTES}
        curing = Curing(subject.golden.numbers, subject.variables)
        edit = curing.find(_worth_editing(search, suspects), later, subject.passes, _EDITING * seconds)
        if edit is not None:
            if suspects and source.start_of(edit.line) != source.start_of(suspects[0]):
                closing.append(f"The cause is most likely {edit.line}, since an edit there cures this case.")
                suspects.insert(0, edit.line)
            with curing.applied(edit), subject.afresh():
                edit = edit if is_cured() else None
    bisection = worded(finding, search, suspects, *closing)
    return replace(bisection, finding=replace(bisection.finding, edit=edit))


def _worth_editing(search: Search, suspects: list[SourceLine]) -> list[SourceLine]:
    """The first wrong op, then what values cannot vouch for: places, bounds, constants, and steps of its own."""
    if not search.wrong:
        return suspects
    sites, first = search.sites, search.sites[search.wrong[0]]
    near = {at for operand in first.operands for at in (operand, *sites[operand].operands)}
    unvouched = [
        sites[at] for at in sorted(near) if sites[at].role in (Role.PICKS, Role.COPIES) or not sites[at].operands
    ]
    before = [site.line for site in unvouched if site.role is not Role.INPUT]
    direct = [
        x.line for x in unvouched if x.role is Role.COMPUTES or (x.role is Role.PICKS and x.position in first.operands)
    ]
    scalars = scalars_feeding([first.line, *first.related, *before], [site.line for site in sites.values()])
    # A wrong value under the golden's own name is no step of the kernel's own, so nothing after it is to blame.
    is_named = search.readings[first.position].state.value == "wrong" and first.role is Role.COMPUTES
    others = list(dict.fromkeys(sites[at].line for at in search.wrong if not is_named or at < first.position))[:8]
    placing = [*first.related, *scalars] if first.role is not Role.COMPUTES else []
    # A wrong operand or sign can give a value that the golden has for another purpose.
    lookalikes = [sites[at].line for at in search.ancestors(first.position)[:6] if sites[at].role is Role.COMPUTES]
    ordered = (*suspects[:1], first.line, *placing, *direct, *others, *before, *scalars, *lookalikes, *first.related)
    return list(dict.fromkeys(ordered))


def _lines_after(line: SourceLine) -> list[SourceLine]:
    function, statement = source.function_at(line), source.statement_at(line)
    if function is None or statement is None:
        return [line]
    numbers = sorted({each.lineno for each in ast.walk(function) if isinstance(each, ast.stmt)})
    return [*(SourceLine(line.file, number) for number in numbers if number > statement.lineno), line]
