"""Judge the files of a sweep on a Ray cluster: one task for each file, which asks for a core and a card."""

import functools
import json
import logging
import os
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from kassay.errors import UsageError
from kassay.workflows.doctor.installing import install_command
from kassay.workflows.processes.messages import Confines
from kassay.workflows.sweep.finding import Item
from kassay.workflows.sweep.judging import Judge, Terms, failure, record_of
from kassay.workflows.sweep.ledger import Record
from kassay.workflows.sweep.pools import memory_cap

LOST = "node-lost"
_RETRIES = 3
_LOOK_SECONDS = 5.0


class RayPool:
    """It joins a cluster that is running, and never starts one."""

    def __init__(self, address: str, device: str, jobs: int | None) -> None:
        try:
            import ray
        except ImportError:
            raise UsageError(f"--ray needs Ray. Install it with: {install_command('ray')}") from None
        if address in ("", "local"):
            raise UsageError("--ray takes the address of a running cluster, or auto. Leave it out for this machine.")
        self._ray: Any = ray
        try:
            ray.init(address=address, log_to_driver=False, logging_level=logging.ERROR)
        except (OSError, ValueError, RuntimeError) as error:
            raise UsageError(f"Cannot join the Ray cluster at {address}: {error}") from error
        offered = self._ray.cluster_resources()
        if device == "auto":
            device = next((each for each in ("cuda", "npu") if offered.get(resource_of(each))), "cpu")
        self.device, self._jobs = device, jobs
        if not self._slots():
            self.close()
            raise UsageError(
                f"--device {device} needs nodes with the resource {resource_of(device)}, and there are none."
            )

    def judge(self, items: Iterable[Item], terms: Terms) -> Iterator[tuple[Item, Record]]:
        resource = resource_of(self.device)
        cards = {"CPU": {}, "GPU": {"num_gpus": 1}}.get(resource, {"resources": {resource: 1}})
        # Without max_calls, Ray ends a worker after each task on a GPU, and the fork server with it.
        task = self._ray.remote(num_cpus=1, max_calls=0, max_retries=_RETRIES, **cards)(judge_on_node)
        running: dict[object, Item] = {}
        waiting = iter(items)
        while True:
            room = self._jobs or 2 * max(self._slots(), 1)  # Tasks that wait are what makes a cluster grow.
            while len(running) < room and (item := next(waiting, None)) is not None:
                files = {file: file.read_bytes() for file in item.files() if os.access(file, os.R_OK)}
                running[task.remote(item, files, terms, on_card=bool(cards))] = item
            if not running:
                return
            for done in self._ray.wait(list(running), timeout=_LOOK_SECONDS)[0]:
                item = running.pop(done)
                yield item, self._record(done, item, terms)

    def close(self) -> None:
        self._ray.shutdown()

    def _slots(self) -> int:
        nodes = (node["Resources"] for node in self._ray.nodes() if node["Alive"])
        return sum(int(min(each.get("CPU", 0), each.get(resource_of(self.device), 0))) for each in nodes)

    def _record(self, done: object, item: Item, terms: Terms) -> Record:
        errors = self._ray.exceptions
        try:
            return self._ray.get(done)
        except errors.RayTaskError as error:
            raise UsageError(f"A node cannot judge files. Each needs this version of kassay.\n{error}") from error
        except errors.RayError as error:
            message = f"Ray lost its worker {_RETRIES + 1} times ({type(error).__name__}). Resuming tries it again."
            return record_of(failure(item, terms, LOST, message), 0.0)


def resource_of(device: str) -> str:
    return "GPU" if device == "cuda" else device.upper()


@functools.cache
def _judge() -> Judge:
    """Ray keeps a worker between tasks, and so this stays warm."""
    return Judge()


def judge_on_node(item: Item, files: Mapping[Path, bytes], terms: Terms, *, on_card: bool = False) -> Record:
    """Files are read where they lie if this node has them too, and otherwise from copies."""
    # Ray names the task's cards in these, and they may be others than those of the last task.
    cards = {name: value for name, value in os.environ.items() if name.endswith("_VISIBLE_DEVICES")}
    jobs = 1 if on_card else os.cpu_count() or 1
    confines = Confines(memory_bytes=memory_cap(terms, jobs), environment=cards)
    if all(os.access(file, os.R_OK) and file.read_bytes() == data for file, data in files.items()):
        return _judge().judge(item, terms, confines)
    with tempfile.TemporaryDirectory(prefix="kassay-") as root:

        def copied(path: Path) -> Path:
            return Path(root, *path.parts[1:])

        for file, data in files.items():
            copied(file).parent.mkdir(parents=True, exist_ok=True)
            copied(file).write_bytes(data)
        moved = replace(item, file=copied(item.file), problem=item.problem and copied(item.problem))
        record = _judge().judge(moved, terms, confines)
    return json.loads(json.dumps(record).replace(json.dumps(root)[1:-1], ""))
