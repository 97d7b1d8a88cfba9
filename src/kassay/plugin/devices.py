"""For a device, under the entry point group `kassay.devices`."""

from kassay.devices.base import Device
from kassay.devices.clock import Clock, EventClock, ProfilerFailed, without_collection
from kassay.devices.laps import Lap
from kassay.devices.shared import Shared, require_symmetry
from kassay.devices.team import Team
from kassay.engine.session import EngineOptions, Session
from kassay.errors import UsageError
from kassay.pretend import is_pretending
from kassay.results import Platform
from kassay.seats import Seat

__all__ = [
    "Clock",
    "Device",
    "EngineOptions",
    "EventClock",
    "Lap",
    "Platform",
    "ProfilerFailed",
    "Seat",
    "Session",
    "Shared",
    "Team",
    "UsageError",
    "is_pretending",
    "require_symmetry",
    "without_collection",
]
