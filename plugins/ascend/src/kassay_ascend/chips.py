"""The NPUs that the engine can pretend to be. The figures are from public descriptions, and none was measured."""

from kassay.plugin.guests import Target

KIND = "npu"
VECTOR_CORES_A_CUBE = 2
_MIB, _GIB = 2**20, 2**30


def _chip(name: str, cubes: int, megahertz: int, gibibytes: int, cache_mebibytes: int, stacks: int) -> Target:
    """A vector core stands for a multiprocessor. With its half of a cube it multiplies as fast as one of sm_90."""
    return Target(
        capability=90,
        product=name,
        multiprocessors=cubes * VECTOR_CORES_A_CUBE,
        shared_memory_bytes=192 * 1024,
        memory_bytes=gibibytes * _GIB,
        threads_per_multiprocessor=1,
        l2_cache_bytes=cache_mebibytes * _MIB,
        clock_khz=megahertz * 1000,
        memory_clock_khz=1_600_000,
        memory_bus_bits=1024 * stacks,
        kind=KIND,
    )


CHIPS = (
    _chip("Ascend910B2", 24, 1800, 64, 192, 4),
    _chip("Ascend910B3", 20, 1800, 64, 192, 4),
    _chip("Ascend910B4", 20, 1650, 32, 96, 2),
)


def chip_for(target: Target) -> Target:
    """Code that is written for an NPU gets one, even if the target is a GPU."""
    return target if target.kind == KIND else CHIPS[0]


def cube_cores(chip: Target) -> int:
    return chip.multiprocessors // VECTOR_CORES_A_CUBE


def triton_properties(chip: Target) -> dict[str, int]:
    return {"num_aicore": cube_cores(chip), "num_vectorcore": chip.multiprocessors}
