"""What a sweep has come to, kept in a size that does not grow with its files."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from kassay.results import Verdict

THRESHOLDS = (0.5, 1.0, 1.5, 2.0)
_KEPT_FAILURES = 10


@dataclass
class Tally:
    verdicts: Counter[str] = field(default_factory=Counter)
    causes: Counter[str] = field(default_factory=Counter)
    """The kind of the first finding of each file that is not right."""
    places: Counter[str] = field(default_factory=Counter)
    faster: Counter[float] = field(default_factory=Counter)
    failures: list[tuple[str, str, str]] = field(default_factory=list)
    """The first few: the verdict, the file and the first line of the message."""
    right: int = 0
    timed: int = 0
    shrunk: int = 0
    exit_code: int = 0
    resumed: int = 0
    """The files whose results were there already."""
    superseded: int = 0
    skipped: list[str] = field(default_factory=list)

    def add(self, record: Mapping[str, Any]) -> None:
        self.verdicts[record["verdict"]] += 1
        self.places.update(filter(None, [record["executed_on"]]))
        self.exit_code = max(self.exit_code, record["exit_code"])
        self.shrunk += any(finding["kind"] == "shrunk" for finding in record["findings"])
        if record["exit_code"]:
            first = record["findings"][0]
            self.causes[first["kind"]] += 1
            if len(self.failures) < _KEPT_FAILURES:
                self.failures.append((record["verdict"], record["file"], first["message"].partition("\n")[0]))
            return
        self.right += 1
        if record["executed_on"] == "hardware" and (speedup := record.get("geometric_mean")):
            self.timed += 1
            self.faster.update(each for each in THRESHOLDS if speedup["estimate"] > each)

    @property
    def files(self) -> int:
        return self.verdicts.total()

    @property
    def fast_p(self) -> dict[str, float | None]:
        """The share of all files that are right, and on hardware over p times as fast as their golden."""
        files = max(self.files, 1)
        shares = {f"{each:g}": self.faster[each] / files if self.timed else None for each in THRESHOLDS}
        return {"0": self.right / files, **shares}

    def as_json(self) -> dict[str, Any]:
        return {
            "files": self.files,
            "verdicts": {verdict: self.verdicts[verdict] for verdict in Verdict},
            "causes": dict(self.causes.most_common()),
            "executed_on": dict(self.places),
            "fast_p": self.fast_p,
            **{name: getattr(self, name) for name in ("right", "timed", "shrunk", "resumed", "superseded", "skipped")},
        }
