"""A real NVIDIA GPU. This module has been tested against a mock only, and has never run on hardware."""

import importlib.util
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from pathlib import Path
from typing import Any

import torch

from kassay.devices.base import Device
from kassay.devices.clock import Clock
from kassay.devices.cuda_clock import CudaClock
from kassay.devices.shared import Shared, require_symmetry
from kassay.engine.session import EngineOptions, Session
from kassay.errors import UsageError
from kassay.frames import calling_lines
from kassay.numerics.fpsan.releases import Release, Rules, default_release
from kassay.pretend import is_pretending
from kassay.results import Platform, SourceLine
from kassay.seats import Seat
from kassay.targets import Target

_TF32_DOT = re.compile(r"inputPrecision = tf32\b.*xf32> \*")
_UNKNOWN = SourceLine("<unknown>", 0)


class Cuda(Device):
    torch_device = torch.device("cuda", 0)
    collectives = "nccl"
    visible_variable = "CUDA_VISIBLE_DEVICES"
    not_checked = (
        "races that did not show in repeated runs",
        "stray loads that leave no trace, and stores beyond the guard bands",
        "masked-off lanes, offset overflow and the configs that the tuner did not pick (--device cpu sees these)",
    )

    def __init__(self, target: Target) -> None:
        super().__init__(target)
        self._loaded: dict[int, tuple[str, bool]] = {}
        """For each loaded kernel's handle: the hash of its code, and whether it has a TF32 dot."""

    @classmethod
    def is_available(cls) -> bool:
        return torch.version.cuda is not None and torch.cuda.is_available() and not is_pretending()

    def platform(self) -> Platform:
        versions = {"cuda": str(torch.version.cuda)}
        return Platform(executed_on="hardware", device=torch.cuda.get_device_name(self.torch_device), versions=versions)

    def free_bytes(self) -> int:
        card = self.torch_device
        return torch.cuda.mem_get_info(card)[0] + torch.cuda.memory_reserved(card) - torch.cuda.memory_allocated(card)

    def synchronize(self) -> None:
        torch.cuda.synchronize()

    def take(self, seat: Seat) -> None:
        super().take(seat)
        if (count := torch.cuda.device_count()) < seat.local_size:
            raise UsageError(
                f"{seat.local_size} ranks need a GPU each, but torch sees {count}. --device cpu needs none."
            )
        self.torch_device = torch.device("cuda", seat.local_rank)
        torch.cuda.set_device(self.torch_device)

    def clock(self) -> Clock:
        return CudaClock(self.torch_device)

    def allocate_shared(self, shape: Sequence[int], dtype: torch.dtype) -> AbstractContextManager[Shared]:
        if self.team.size == 1:
            return super().allocate_shared(shape, dtype)
        require_symmetry(self.team, shape, dtype)
        symmetric = importlib.import_module("torch.distributed._symmetric_memory")
        tensor = symmetric.empty(tuple(shape), dtype=dtype, device=self.torch_device)
        tensor.copy_(torch.empty_like(tensor))  # For the poison.
        self.synchronize()
        handle = symmetric.rendezvous(tensor, torch.distributed.group.WORLD)
        ranks = range(self.team.size)
        return nullcontext(Shared(tensor, lambda: [handle.get_buffer(rank, tuple(shape), dtype) for rank in ranks]))

    def fpsan(self) -> Release | None:
        if importlib.util.find_spec("triton") is None:
            return None
        passes = importlib.import_module("triton._C.libtriton").passes
        return default_release() if hasattr(passes.ttgpuir, "add_fp_sanitizer") else None

    @contextmanager
    def activate(self) -> Iterator[None]:
        def on_load(module: object, function: int, name: str, files: Mapping[str, str], code_hash: str) -> None:
            ttir = "".join(Path(path).read_text("utf-8") for file, path in files.items() if file.endswith(".ttir"))
            self._loaded[function] = code_hash, bool(_TF32_DOT.search(ttir))

        with _hooked("kernel_load_end_hook", on_load):
            yield

    @contextmanager
    def watch(self, options: EngineOptions) -> Iterator[Session]:
        session = Session(options)

        def on_launch(launch: Any) -> None:
            facts = launch.get()
            code_hash, has_tf32 = self._loaded.get(facts["function"], (facts["name"], False))
            line = next(iter(calling_lines()), _UNKNOWN)
            session.launches += 1
            session.kernels[code_hash] = line
            if has_tf32:
                session.tf32_dots.add(line)

        arithmetic = _sanitizing(options.fpsan) if options.arithmetic == "fpsan" else nullcontext()
        # The hook walks the stack at each launch, which a timed run cannot afford.
        with _hooked("launch_enter_hook", on_launch) if options.checks else nullcontext(), arithmetic:
            yield session


@contextmanager
def _sanitizing(rules: Rules) -> Iterator[None]:
    knobs = importlib.import_module("triton").knobs.compilation
    with knobs.scope():
        knobs.instrumentation_mode, knobs.fpsan_homomorphic_casts = "fpsan", rules.homomorphic_casts
        yield


@contextmanager
def _hooked(knob: str, hook: object) -> Iterator[None]:
    with ExitStack() as stack:
        if importlib.util.find_spec("triton") is not None:
            chain = getattr(importlib.import_module("triton").knobs.runtime, knob)
            chain.add(hook)
            stack.callback(chain.remove, hook)
        yield
