"""The least time that some work can take on a GPU, from its peak rates."""

from dataclasses import dataclass

from kassay.targets import Target
from kassay.timing.figures import Floor, Work


@dataclass(frozen=True)
class _Rates:
    """Operations of one multiprocessor in one clock cycle, with no sparsity."""

    vector: int
    """In float32."""
    matrix: int
    """In float16."""


_RATES = {
    75: _Rates(128, 1024),
    80: _Rates(128, 2048),
    86: _Rates(256, 1024),
    89: _Rates(256, 1024),
    90: _Rates(256, 4096),
    100: _Rates(256, 8192),
    120: _Rates(256, 1024),
}
_MATRIX_SPEEDS = {"tf32": 0.5, "float16": 1.0, "bfloat16": 1.0, "float8": 2.0, "int8": 2.0, "float4": 4.0}
"""Beside float16. Where a GPU is slower than this, the floor is lower than it could be, and still a floor."""


def bandwidth(target: Target) -> float:
    """In bytes a second. Data moves on both edges of the memory's clock."""
    return target.memory_clock_khz * 1e3 * 2 * target.memory_bus_bits / 8


def floor(work: Work, least_bytes: int, target: Target) -> Floor:
    """Memory, the vector units and the matrix units can all work at once, so the slowest of the three decides."""
    rates, cycles = _RATES[target.capability], target.multiprocessors * target.clock_khz * 1e3
    fast = {name: count for name, count in work.matrix_operations.items() if name in _MATRIX_SPEEDS}
    matrix = sum(count / _MATRIX_SPEEDS[name] for name, count in fast.items()) / (rates.matrix * cycles)
    vector = (work.operations - sum(fast.values())) / (rates.vector * cycles)
    memory = least_bytes / bandwidth(target)
    bound = "memory" if memory >= max(matrix, vector) else "compute"
    return Floor(microseconds=max(memory, matrix, vector) * 1e6, bound=bound, device=target.product)
