"""The page: one result in full, or an index of many with the gravest in full."""

import heapq
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from functools import cache

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup
from rich.text import Text

from kassay.explanations import entries_named
from kassay.render import bench
from kassay.render.html import heat, listing, ops, roofline, timing
from kassay.render.tables import case_name, visible
from kassay.render.terminal import tally
from kassay.results import Result, Verdict, gravest
from kassay.timing.figures import BenchResult

_IN_FULL, _LISTED = 40, 500


def page(results: Iterable[Result], words: Mapping[Verdict, str] | None = None, summary: Sequence[str] = ()) -> str:
    """`words` are a command's own names for the verdicts. With a `summary`, one result is listed like many."""
    counts: Counter[Verdict] = Counter()

    def lightness(result: Result) -> int:
        counts[result.verdict] += 1
        return -result.verdict.gravity

    listed = heapq.nsmallest(_LISTED, results, key=lightness)
    template = _environment().get_template("page.html")
    return template.render(
        results=listed,
        total=counts.total(),
        summary=summary,
        in_full=_IN_FULL,
        verdict=gravest(counts) if counts else Verdict.UNCHECKED,
        counts=dict(sorted(counts.items(), key=lambda pair: -pair[0].gravity)),
        word=lambda verdict: (words or {}).get(verdict, verdict),
    )


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("kassay.render.html"),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=_printed,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals.update(bench=bench, heat=heat, listing=listing, ops=ops, roofline=roofline, timing=timing)
    environment.filters.update(case_name=case_name, tally=tally, percent=lambda share: f"{100 * share:.2f}%")
    environment.filters["explained"] = entries_named
    environment.tests["timed"] = lambda result: isinstance(result, BenchResult)
    return environment


def _printed(value: object) -> object:
    return value if isinstance(value, Markup) else visible(value.plain if isinstance(value, Text) else str(value))
