"""The runs of a case contract as text for a person."""

from collections import Counter
from collections.abc import Iterator, Sequence

from rich.text import Text

from kassay.cases.options import spell
from kassay.cases.runs import CaseRun, Comparison
from kassay.cases.support import Capability, Status
from kassay.render.case_report import REPORT
from kassay.render.terminal import render_finding
from kassay.results import Finding, Verdict


def render_runs(runs: Sequence[CaseRun]) -> Text:
    lines: list[Text] = []
    for run in runs:
        lines += _run(run)
        for comparison in run.comparisons:
            if comparison.baseline == run.variant:
                lines += _words(_comparison(comparison, run))
        lines.append(Text())
    tally = ", ".join(f"{count} {status}" for status, count in Counter(run.status for run in runs).items())
    places = sorted({run.executed_on for run in runs if run.executed_on} - {"hardware"})
    caveat = f" Run on: {', '.join(places)}. That is no hardware pass, and no device's time." if places else ""
    return Text("\n").join([*lines, Text(f"{tally}.{caveat}")])


def _run(run: CaseRun) -> Iterator[Text]:
    colour = "red" if run.status.exit_code else "green" if run.status is Status.PASSED else "yellow"
    place = ", ".join(filter(None, (run.executed_on, run.soc)))
    name = run.contract.case_id if run.contract else run.options.case.name
    code = run.error_code if run.error_code != run.status else ""
    parts = (name, run.variant, spell(run.shape), place and f"({place})", code)
    yield Text.assemble((run.status.upper(), f"bold {colour}"), "  ", *_words("  ".join(filter(None, parts))))
    if run.reason and all(run.reason != each.message for each in run.findings):
        yield from _words(run.reason)
    for finding in run.findings:
        if finding.verdict is not Verdict.PASSED or run.status is Status.PASSED:
            first, *rest = render_finding(finding)
            label = {Verdict.PASSED: "Note: ", Verdict.FRAGILE: "Fragile: "}.get(finding.verdict, "")
            yield from (Text.assemble((label, "bold"), first), *rest)
    if run.status is Status.PASSED:
        yield from _words(_figures(run))
    yield from (Text(line.plain, "dim") for line in _words(f"Report: {run.folder / REPORT}"))


def _figures(run: CaseRun) -> str:
    assert run.precision is not None and run.execution is not None
    words = f"{run.precision['element_count']:,} elements match; largest error {run.precision['max_abs_error']:.3g}."
    if (timing := run.timing) is not None:
        count = len(timing.samples)
        words += f" p50 {timing.figures['p50']:.4g} {timing.unit} (n={count}, {timing.metric} by {timing.source})."
    elif run.options.wants_times:
        words += f" Not timed. {run.decisions[Capability.PERFORMANCE].reason}"
    if run.execution.profiler_error is not None:
        words += "\nNo device time ({}): {}".format(*run.execution.profiler_error)
    return words


def _comparison(comparison: Comparison, run: CaseRun) -> str:
    parts = [f"kernel_reduction {comparison.kernel_reduction}"] * (comparison.kernel_reduction is not None)
    if comparison.speedups:
        where = "" if run.executed_on == "hardware" else f" on the {run.executed_on}"
        parts.append(f"p50_speedup {comparison.speedups['p50']:.3g}{where}")
    else:
        parts.append(f"no speed-up, because {comparison.reason}")
    return (
        f"{comparison.variant} against {comparison.baseline}: {'; '.join(parts)}. {comparison.threshold_reason}".strip()
    )


def _words(message: str) -> list[Text]:
    """With a case's own words made harmless, as in a finding."""
    return render_finding(Finding(kind="", verdict=Verdict.PASSED, message=message))
