"""The worker of `sweep`: that of `bench`, forked from a server that has done all that it can ahead of the files."""

import importlib
from importlib.metadata import entry_points

import torch

from kassay.devices.base import ENTRY_POINTS, open_device
from kassay.targets import find_target
from kassay.workflows.bench import service as bench_service
from kassay.workflows.sweep.judging import Cards


def preload() -> None:
    bench_service.preload()
    importlib.import_module("kassay.operators.problems.definitions")  # It loads pydantic.


class Service(bench_service.Service):
    def cards(self) -> Cards:
        device, name = open_device(self._options.device, find_target(self._options.target)), self._options.device
        if name == "auto":
            path = f"{type(device).__module__}:{type(device).__name__}"
            name = next((each.name for each in entry_points(group=ENTRY_POINTS) if each.value == path), name)
        count = 0 if device.emulated else torch.get_device_module(device.torch_device.type).device_count()
        return Cards(name, device.visible_variable, count)
