"""The runner: carry out one flat request on the device. It is a process of its own, since a kernel may crash it."""

import argparse
import faulthandler
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

from kassay_ascend.acl import Acl, Card
from kassay_ascend.aclnn import aclnn_launcher, works_in_place
from kassay_ascend.kernel_module import module_launcher
from kassay_ascend.request import BACKEND, FAILED, Request, Response, RunnerError

_BAND_BYTES = 512
_BLOCK_BYTES = 32
"""Kernels move whole blocks, so ACL rounds each allocation up to one and adds another. That room is theirs."""
_POISON, _BAND = b"\xff", b"\xa5"


class _Output:
    """Memory between two guard bands. It starts as NaN, so that what is never written shows."""

    def __init__(self, card: Card, size: int, start: bytes | None, stack: ExitStack) -> None:
        room = -(-size // _BLOCK_BYTES) * _BLOCK_BYTES + _BLOCK_BYTES
        self._card, self._size, self._band = card, size, _BAND * _BAND_BYTES
        self._image = self._band + (start or b"").ljust(room, _POISON) + self._band
        self._base = card.allocate(len(self._image), stack) or 0
        self.address = self._base + _BAND_BYTES
        self.overrun = False

    def reset(self) -> None:
        self._card.upload(self._base, self._image)

    def read(self) -> bytes:
        image = self._card.download(self._base, len(self._image))
        self.overrun |= not (image.startswith(self._band) and image.endswith(self._band))
        return image[_BAND_BYTES : _BAND_BYTES + self._size]


def execute(request: Request, response: Response) -> None:
    for each in request.output_tensors:
        each.file.unlink(missing_ok=True)
        each.last_file.unlink(missing_ok=True)
    acl = Acl()
    with ExitStack() as stack:
        card = Card(acl, request.device, stack)
        response.executed_on, response.soc_name = "hardware" if acl.is_hardware else "mock", card.soc_name
        values = [each.read_bytes() for each in request.inputs]
        inputs = [card.allocate(len(each), stack) or 0 for each in values]
        start = values[0] if works_in_place(request) else None
        outputs = [_Output(card, each.nbytes, start, stack) for each in request.output_tensors]
        addresses = [each.address for each in outputs]
        if request.module:
            launch = module_launcher(card, request, inputs, addresses, stack, response)
        else:
            launch = aclnn_launcher(card, request, inputs, addresses, stack)

        def checked_launch() -> list[bytes]:
            for address, data in zip(inputs, values, strict=True):
                card.upload(address, data)
            for output in outputs:
                output.reset()
            launch()
            return [output.read() for output in outputs]

        first = last = checked_launch()
        if request.repeat:
            count = request.warmup + request.repeat
            response.performance.actual.samples = [_timed_ms(launch) for _ in range(count)][request.warmup :]
            if request.profile_dir:
                response.profiler_error = _profile(card, Path(request.profile_dir), launch, count)
                response.profiled_launches = count
            last = checked_launch()  # A kernel that stops working after its first launch would look fast.
        response.overrun_outputs = [number for number, output in enumerate(outputs) if output.overrun]
    for tensor, early, late in zip(request.output_tensors, first, last, strict=True):
        _write_whole(tensor.file, early)
        if late != early:
            _write_whole(tensor.last_file, late)


def _timed_ms(launch: Callable[[], None]) -> float:
    started = time.perf_counter_ns()
    launch()
    return (time.perf_counter_ns() - started) / 1e6


def _profile(card: Card, folder: Path, launch: Callable[[], None], count: int) -> str:
    """The profiler's own trouble. It runs apart from the timed launches, since it slows them."""
    launching = False
    try:
        with card.profiling(folder.absolute()):
            launching = True
            for _ in range(count):
                launch()
            launching = False
    except RunnerError as error:
        if launching:
            raise
        return str(error)
    return ""


def _write_whole(path: Path, data: bytes) -> None:
    draft = path.with_name(f".{path.name}.tmp")
    draft.write_bytes(data)
    draft.replace(path)


def main() -> None:
    parser = argparse.ArgumentParser(prog="kassay-ascend-runner", description=__doc__)
    choice = parser.add_mutually_exclusive_group(required=True)
    choice.add_argument("--request", type=Path, metavar="FILE", help="the request, as JSON")
    choice.add_argument("--probe", action="store_true", help="count the devices, and start no work on them")
    arguments, response, status = parser.parse_args(), Response(stage_status="passed", backend=BACKEND), 0
    faulthandler.enable()
    try:
        if arguments.probe:
            with ExitStack() as stack:
                (acl := Acl()).initialise(stack)
                response.device_count = acl.count_devices()
        else:
            execute(Request.read(arguments.request), response)
    except RunnerError as error:
        response.error_code, response.reason, status = error.code, str(error), error.exit_code
    except OSError as error:
        response.error_code, response.reason, status = "file_failed", str(error), FAILED
    if status:
        response.stage_status = "failed"
    print(f"\n{response.model_dump_json()}", flush=True)
    sys.exit(status)


if __name__ == "__main__":
    main()
