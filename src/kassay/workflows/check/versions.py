"""The versions that a result records."""

import platform
from contextlib import suppress
from importlib import metadata

from kassay.guests import triton_owner


def versions() -> dict[str, str]:
    found = {"python": platform.python_version()}
    for package in ("torch", "kassay", guest.distribution if (guest := triton_owner()) else "triton", "llvmlite"):
        with suppress(metadata.PackageNotFoundError):
            found[package] = metadata.version(package)
    return found
