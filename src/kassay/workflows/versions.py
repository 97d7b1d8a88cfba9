"""The versions that a result records."""

import platform
from contextlib import suppress
from importlib import metadata


def versions() -> dict[str, str]:
    found = {"python": platform.python_version()}
    for package in ("torch", "kassay", "triton", "llvmlite"):
        with suppress(metadata.PackageNotFoundError):
            found[package] = metadata.version(package)
    return found
