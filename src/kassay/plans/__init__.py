"""Check a tiling plan before any kernel exists: its tasks, its buffers and its pipelines. It needs no torch."""

from kassay.plans.checking import check_plan
from kassay.plans.coverage import Output, Region
from kassay.plans.memory import Buffer, Memory, Phase
from kassay.plans.pipeline import Event, Pipeline, Slot, Slots, Unit
from kassay.plans.plan import Plan

KiB, MiB = 2**10, 2**20

__all__ = [
    "Buffer",
    "Event",
    "KiB",
    "Memory",
    "MiB",
    "Output",
    "Phase",
    "Pipeline",
    "Plan",
    "Region",
    "Slot",
    "Slots",
    "Unit",
    "check_plan",
]
