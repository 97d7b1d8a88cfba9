"""The page: one result in full, or an index of many with the gravest in full."""

from collections import Counter
from collections.abc import Mapping, Sequence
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

_IN_FULL = 40


def page(results: Sequence[Result], words: Mapping[Verdict, str] | None = None) -> str:
    """`words` are a command's own names for the verdicts."""
    ordered = sorted(results, key=lambda result: -result.verdict.gravity)
    template = _environment().get_template("page.html")
    return template.render(
        results=ordered,
        in_full=_IN_FULL,
        verdict=gravest(result.verdict for result in results) if results else Verdict.UNCHECKED,
        counts=Counter(result.verdict for result in ordered),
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
