"""What host code learns about a GPU from outside torch."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from kassay.targets import Target

_PROGRAMS = Path(__file__).with_name("programs")


def _variables(target: Target) -> dict[str, str]:
    mebibytes = f"{target.memory_bytes // 2**20} MiB"
    answers = {
        **dict.fromkeys(("name", "gpu_name"), target.product),
        **dict.fromkeys(("memory.total", "memory.free"), mebibytes),
        **dict.fromkeys(("clocks.max.sm", "clocks.current.sm"), f"{target.clock_khz // 1000} MHz"),
        **dict.fromkeys(("clocks.max.memory", "clocks.current.memory"), f"{target.memory_clock_khz // 1000} MHz"),
        "compute_cap": str(target.capability / 10),
        "memory.used": "0 MiB",
        "index": "0",
        "count": "1",
    }
    return {
        # Libraries find the vendor by running its query program.
        "PATH": f"{_PROGRAMS}{os.pathsep}{os.environ.get('PATH', os.defpath)}",
        "KASSAY_NVIDIA_SMI": "".join(f";{field}={answer}" for field, answer in answers.items()),
        # flag-gems files its best configs under the GPU's name, where a real run would find the pretended ones.
        "FLAGGEMS_DB_URL": "sqlite:///:memory:",
    }


@contextmanager
def describing(target: Target) -> Iterator[None]:
    variables = _variables(target)
    before = {name: os.environ.get(name) for name in variables}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value
