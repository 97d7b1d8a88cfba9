"""Error by op for a wrong formula: the share of each op's float64 values that the golden never had."""

from collections import defaultdict

from kassay.locate.flow import Evidence, Flow
from kassay.locate.ranking import is_off_by_a_factor, is_strange
from kassay.locate.tape import Site
from kassay.results import OpError, SourceLine

_MOST_OPS = 40
_BEFORE_THE_FIRST_WRONG = 10
_WORDS = {"addf": "add", "subf": "sub", "mulf": "mul", "divf": "div", "extern_elementwise": "libdevice"}


def op_errors(flow: Flow) -> tuple[OpError, ...]:
    """Ops of one kind on one line count as one. Of very many, those round the first wrong one are kept."""
    groups: dict[tuple[SourceLine, str], list[tuple[Site, Evidence]]] = defaultdict(list)
    for site, seen in flow.evidence.items():
        if site.computes and site.stack and (seen.live or seen.has_nan):
            name = site.name.rpartition(".")[2].removeprefix("precise_").strip("_")
            groups[site.stack[0], _WORDS.get(name, name)].append((site, seen))
    errors = [_op_error(line, name, group) for (line, name), group in groups.items()]
    first = next((position for position, each in enumerate(errors) if each.state == "wrong"), 0)
    return tuple(errors[max(min(first - _BEFORE_THE_FIRST_WRONG, len(errors) - _MOST_OPS), 0) :][:_MOST_OPS])


def _op_error(line: SourceLine, name: str, group: list[tuple[Site, Evidence]]) -> OpError:
    strange = sum(seen.strange for site, seen in group if is_strange(site, seen))
    if any(seen.has_nan for _, seen in group):
        return OpError(line=line, name=name, state="wrong", error=None, unit="share")
    if strange:
        state = "wrong"
    elif any(seen.strange or is_off_by_a_factor(seen) for _, seen in group):
        state = "scaled"
    else:
        state = "right" if any(seen.agreed for _, seen in group) else "unpaired"
    return OpError(line=line, name=name, state=state, error=strange / sum(x.live for _, x in group), unit="share")
