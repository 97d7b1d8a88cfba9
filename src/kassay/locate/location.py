"""What a search for the line at fault is given, and what it finds."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from kassay.locate.patching import Patcher
from kassay.results import Edit, OpError, SourceLine


@dataclass(frozen=True, kw_only=True)
class Location:
    ranked: tuple[SourceLine, ...] = ()
    cured: tuple[SourceLine, ...] = ()
    """Those of them where a small edit cures the case."""
    remarks: Mapping[SourceLine, str] = field(default_factory=dict)
    edit: Edit | None = None
    words: str = ""
    """What to add to the finding's message."""
    op_errors: tuple[OpError, ...] = ()


@dataclass(frozen=True, kw_only=True)
class Search:
    """How hard to look for an edit."""

    seconds: float
    on_host: bool
    """Whether host code may be edited too. What it does then may stay behind in the process."""
    patcher: Patcher
