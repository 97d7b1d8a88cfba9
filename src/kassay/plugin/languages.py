"""For a kernel language, under the entry point group `kassay.languages`."""

from kassay.devices.languages import Language
from kassay.devices.probes import Probe, Role, Site, Tile
from kassay.engine.runtime.machine import cache_folder
from kassay.engine.session import Session
from kassay.errors import KernelError, UsageError
from kassay.results import Finding, Platform, SourceLine, Verdict
from kassay.tracing.modes import untraced
from kassay.tracing.wide import is_wide

__all__ = [
    "Finding",
    "KernelError",
    "Language",
    "Platform",
    "Probe",
    "Role",
    "Session",
    "Site",
    "SourceLine",
    "Tile",
    "UsageError",
    "Verdict",
    "cache_folder",
    "is_wide",
    "untraced",
]
