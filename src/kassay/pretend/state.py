"""The GPU that is pretended now, if any."""

import re
from dataclasses import dataclass
from typing import Any

import torch

from kassay.targets import Target

CUDA = torch.device("cuda", 0)
CPU = torch.device("cpu")
SHOWN: Any = CUDA
"""The device that the GPU's tensors say they are on. `naming.called` changes it."""


@dataclass(frozen=True, eq=False)
class Pretence:
    """One open `with gpu(...)`."""

    target: Target
    literal: bool
    cards: int = 1
    """How many ordinals may be named. All stand for the one GPU, as each rank has its own."""


OPEN: list[Pretence] = []
"""Innermost last. It belongs to the process, not to a thread, as the patched modules do."""


def target() -> Target:
    return OPEN[-1].target


def cards() -> int:
    return max((pretence.cards for pretence in OPEN), default=1)


def is_gpu(device: object) -> bool:
    """Whether a string, an index or a `torch.device` names the GPU. An ordinal past the last card is refused."""
    if SHOWN is not CUDA and (found := re.fullmatch(rf"{SHOWN.type}(?::(\d+))?", str(device))):
        device = int(found[1] or 0)
    if isinstance(device, str):
        if not device.startswith("cuda"):
            return False
        device = torch.device(device)
    if isinstance(device, torch.device):
        if device.type != "cuda":
            return False
        device = device.index or 0
    if not isinstance(device, int):
        return False
    if device != 0 and not 0 < device < cards():
        pretended = "one GPU, cuda:0" if cards() == 1 else f"{cards()} GPUs"
        raise RuntimeError(f"CUDA error: invalid device ordinal {device}. kassay pretends {pretended}.")
    return True
