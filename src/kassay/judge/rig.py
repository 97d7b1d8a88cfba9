"""An operator on a device: the setting that all of its cases share."""

import random
import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

import numpy
import torch

from kassay.devices.base import Device
from kassay.devices.team import Team
from kassay.errors import CaseFailed, KernelError, OutOfStep, UsageError
from kassay.frames import describe, raised_at
from kassay.judge.arguments import Place
from kassay.judge.compare import Tolerance
from kassay.judge.stages import COMPARISON, CUSTOM_OP, OPS_OWN_STAGES
from kassay.judge.tampering import TorchFunctions
from kassay.operators.model import Operator
from kassay.results import Finding, Verdict
from operator_api import RuntimeContext


@dataclass(frozen=True, kw_only=True)
class Rig:
    operator: Operator
    device: Device
    runtime: RuntimeContext
    tolerance: Tolerance | None = None
    announce: Callable[[str], object] = str
    """Told of each stage as it starts, so that a crash or a time-out can be put down to it."""
    functions: TorchFunctions

    @property
    def team(self) -> Team:
        return self.device.team

    @contextmanager
    def stage(self, name: str) -> Iterator[None]:
        """Run some of the user's code, on every rank. Whatever it raises on any becomes a `CaseFailed` on all."""
        with self.team.together(name), self._guarded(name):
            yield

    @contextmanager
    def _guarded(self, name: str) -> Iterator[None]:
        self.announce(name)
        if name in OPS_OWN_STAGES:
            self.functions.replace_again()
        try:
            yield
            self.device.synchronize()
        except (CaseFailed, UsageError, OutOfStep):
            raise
        except KernelError as error:
            prefix = "" if name == CUSTOM_OP else f"{name} launched a faulty kernel. "
            raise CaseFailed(replace(error.finding, message=prefix + error.finding.message), name) from error
        except BaseException as error:
            if isinstance(error, KeyboardInterrupt) and signal.getsignal(signal.SIGINT) is not signal.SIG_DFL:
                raise  # In a worker, which no Ctrl-C reaches, it can only be the user's own.
            message = f"{name} raised {describe(error)}"
            finding = Finding(kind="exception", verdict=Verdict.ERROR, message=message, suspects=raised_at(error))
            raise CaseFailed(finding, name) from error
        finally:
            self.functions.restore()
            self.announce(COMPARISON)

    def name_of(self, place: Place) -> str:
        return self.operator.name_of(place[0]) + place[1]


def runtime_of(device: Device) -> RuntimeContext:
    return RuntimeContext(
        rank=device.team.rank,
        world_size=device.team.size,
        local_rank=device.team.seat.local_rank,
        device=device.torch_device,
        torch=torch,
        dist=torch.distributed,
        synchronize=device.synchronize,
    )


def seed_generators(device: Device, seed: int) -> None:
    random.seed(seed)
    numpy.random.seed(seed % 2**32)
    device.seed(seed % 2**63)


@contextmanager
def generators_kept() -> Iterator[None]:
    """Put the caller's random generators back as they were."""
    states = random.getstate(), numpy.random.get_state()
    try:
        with torch.random.fork_rng(devices=[torch.cuda.current_device()] if torch.cuda.is_initialized() else []):
            yield
    finally:
        random.setstate(states[0])
        numpy.random.set_state(states[1])
