"""How the memory and time of the race check grow with a tensor. Run `python benchmarks/shadow_memory.py`."""

import multiprocessing
import resource
import time

import torch
from kernels import add_kernel

import kassay

BLOCK = 1024


def measure(count: int, in_place: bool) -> tuple[float, float]:
    """Bytes and nanoseconds an element, in a process whose shadows are still untouched."""
    x = torch.ones(count)
    out = x if in_place else torch.ones(count)
    with kassay.emulate(checks=True):
        add_kernel[(2,)](x, x, out, count, BLOCK=BLOCK)
        before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        for _ in range(2):
            start = time.perf_counter()
            add_kernel[(count // BLOCK,)](x, x, out, count, BLOCK=BLOCK)
            seconds = time.perf_counter() - start
        return (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) * 1024 / count, seconds * 1e9 / count


if __name__ == "__main__":
    print(f"{'elements':>12}{'kernel':>12}{'bytes each':>12}{'ns each':>10}")
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        for in_place in (False, True):
            for count in (2**21, 2**23, 2**25):
                size, nanoseconds = pool.apply(measure, (count, in_place))
                print(f"{count:12,}{'in place' if in_place else 'writes':>12}{size:12.1f}{nanoseconds:10.2f}")
