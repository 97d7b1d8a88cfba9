"""Read the entries: TOML files with one table a name."""

import difflib
import re
import tomllib
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from kassay.errors import UsageError

_HERE = Path(__file__).parent
TOPICS = {
    "Results and state": _HERE / "results.toml",
    "Formulas and rounding": _HERE / "formulas.toml",
    "Safety": _HERE / "safety.toml",
    "Running and timing": _HERE / "running.toml",
    "Bisecting and sweeping": _HERE / "searches.toml",
    "Tiling plans": _HERE / "plans.toml",
    # By its path, since importing the contracts would load torch.
    "Known mistakes of the contracts": _HERE.with_name("contracts") / "mistakes.toml",
}
_SUGGESTIONS = 5


@dataclass(frozen=True, kw_only=True)
class Entry:
    """In its texts, a line that starts with a space is code."""

    name: str
    topic: str
    title: str
    cause: str
    example: str
    fix: str


def all_entries() -> list[Entry]:
    return [
        Entry(name=name, topic=topic, **fields)
        for topic, path in TOPICS.items()
        if path.exists()
        for name, fields in tomllib.loads(path.read_text(encoding="utf-8")).items()
    ]


def entries_named(names: Collection[str]) -> list[Entry]:
    """A saved result may have names that this version lacks."""
    known = {entry.name: entry for entry in all_entries()} if names else {}
    return [known[name] for name in names if name in known]


def find_entry(name: str) -> Entry:
    """By its name or its title, in any case, and with spaces or underscores for hyphens."""
    entries, key = all_entries(), _key(name).removeprefix("matches-")  # As a diagnosis words it.
    known = {_key(entry.title): entry for entry in entries} | {_key(entry.name): entry for entry in entries}
    if key in known:
        return known[key]
    holding = [each for each in reversed(known) if len(key) > 2 and all(word in each for word in key.split("-"))]
    near = [*difflib.get_close_matches(key, known, cutoff=0.8), *holding] or difflib.get_close_matches(key, known)
    names = list(dict.fromkeys(known[each].name for each in near))[:_SUGGESTIONS]
    hint = f" Near names: {', '.join(names)}." if names else ""
    raise UsageError(f"Nothing is named {name[:80]!r}.{hint} `kassay explain` lists them all.")


def _key(name: str) -> str:
    return "-".join(re.findall(r"[^\W_]+", name.casefold()))
