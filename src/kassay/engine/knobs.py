"""Triton's own switches for FpSan, read the same way whether or not the installed Triton has FpSan."""

import os
import sys

from kassay.engine.session import EngineOptions

_MODE = "fpsan"


def names_fpsan(instrumentation_mode: str) -> bool:
    return _MODE in map(str.strip, instrumentation_mode.split(","))


def instrumentation_mode(asked: str, options: EngineOptions) -> str:
    """What to compile a kernel with, when Triton's knob says `asked`."""
    others = [name for name in map(str.strip, asked.split(",")) if name and name != _MODE]
    follows = options.follows_knobs and options.arithmetic == "native"
    return ",".join(others + [_MODE] * (names_fpsan(asked) if follows else options.arithmetic == "fpsan"))


def homomorphic_casts() -> bool:
    knobs = getattr(sys.modules.get("triton.knobs"), "compilation", None)
    variable = os.environ.get("TRITON_FPSAN_HOMOMORPHIC_CASTS", "").lower() in ("1", "true", "on", "yes", "y")
    return bool(getattr(knobs, "fpsan_homomorphic_casts", variable))
