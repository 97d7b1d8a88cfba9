"""For a device, under the entry point group `kassay.devices`."""

from kassay.devices.base import Device
from kassay.devices.clock import Clock, ProfilerFailed, without_collection
from kassay.devices.laps import Lap
from kassay.engine.session import EngineOptions, Session
from kassay.errors import UsageError
from kassay.results import Platform
from kassay.seats import Seat

__all__ = [
    "Clock",
    "Device",
    "EngineOptions",
    "Lap",
    "Platform",
    "ProfilerFailed",
    "Seat",
    "Session",
    "UsageError",
    "without_collection",
]
