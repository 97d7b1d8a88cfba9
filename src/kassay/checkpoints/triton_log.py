"""The checkpoint tensor of a Triton kernel: a log of 32-bit words, to which every program appends its tiles.

A log needs no shapes and no trip counts in advance. It starts with its length so far and its capacity. A record has
the site, the program, the number of values and their kind, and then the values as float32 or int32.
"""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np
import torch
import triton
import triton.language as tl
from numpy.typing import NDArray
from torch import Tensor

START = 2
_HEADER = 4


@triton.jit  # type: ignore[untyped-decorator]
def kassay_keep(log, SITE: tl.constexpr, WHOLE: tl.constexpr, value):  # type: ignore[no-untyped-def]
    """Without WHOLE it logs only that the site was reached. An address differs between devices, so it is left out."""
    if isinstance(value, tl.tensor):  # noqa: SIM102  Triton would evaluate both sides of an `and`.
        if not value.dtype.is_ptr():
            size: tl.constexpr = value.numel if WHOLE else 0
            start = tl.atomic_add(log, size + 4)
            fits = (start > 0) & (start <= tl.load(log + 1) - size - 4)
            program = (tl.program_id(2) * tl.num_programs(1) + tl.program_id(1)) * tl.num_programs(0) + tl.program_id(0)
            tl.store(log + start, SITE, mask=fits)
            tl.store(log + start + 1, program, mask=fits)
            tl.store(log + start + 2, size, mask=fits)
            if value.dtype.is_floating():
                tl.store(log + start + 3, value.dtype.fp_mantissa_width, mask=fits)
                words = value.to(tl.float32).to(tl.int32, bitcast=True)
            else:
                words = value.to(tl.int32)
            if WHOLE:
                if len(value.shape) == 0:
                    tl.store(log + start + 4, words, mask=fits)
                else:
                    tl.store(log + start + 4 + tl.arange(0, size), tl.reshape(words, [size]), mask=fits)
    return value


@dataclass(frozen=True)
class Record:
    step: int
    """How many records its program had logged before."""
    values: NDArray[np.float64]
    mantissa: int
    """The bits of its float type, or 0 for integers."""


Records = dict[int, dict[int, list[Record]]]
"""By site and then by program, in the order of the program's passes."""


def new_log(words: int, device: torch.device) -> Tensor:
    log = torch.zeros(words, dtype=torch.int32)
    log[0], log[1] = START, words
    return log.to(device)


def read_log(words: NDArray[np.int32]) -> Records:
    """Up to the first record that did not fit."""
    records: Records = defaultdict(lambda: defaultdict(list))
    steps: dict[int, int] = defaultdict(int)
    at, end = START, min(int(words[0]), len(words))
    while at + _HEADER <= end:
        site, program, size, mantissa = words[at : at + _HEADER].tolist()
        if site <= 0 or size < 0 or at + _HEADER + size > end:
            break
        own = words[at + _HEADER : at + _HEADER + size]
        values = (own.view(np.float32) if mantissa else own).astype(np.float64)
        records[site - 1][program].append(Record(steps[program], values, mantissa))
        steps[program] += 1
        at += _HEADER + size
    return records
