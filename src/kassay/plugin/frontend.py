"""For `Guest.front_end`: the parts of the engine's front end that another build of Triton can share."""

from kassay.engine import ir
from kassay.engine.building import BOOL, INDEX, Builder
from kassay.engine.frontend.driver import EngineDriver, Launcher, Utilities
from kassay.engine.frontend.emitting import compiler_key, engine_options, mark_exact, printed
from kassay.engine.frontend.sessions import FrontEnd, Patches, current, unsupported
from kassay.engine.frontend.translation import translate
from kassay.engine.frontend.tuning import library_patches, tuner_patches
from kassay.errors import KernelError
from kassay.results import Finding, SourceLine, Verdict
from kassay.tracing.modes import untraced

__all__ = [
    "BOOL",
    "INDEX",
    "Builder",
    "EngineDriver",
    "Finding",
    "FrontEnd",
    "KernelError",
    "Launcher",
    "Patches",
    "SourceLine",
    "Utilities",
    "Verdict",
    "compiler_key",
    "current",
    "engine_options",
    "ir",
    "library_patches",
    "mark_exact",
    "printed",
    "translate",
    "tuner_patches",
    "unsupported",
    "untraced",
]
