"""Is this accelerator kernel right? A verdict with or without the accelerator."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from kassay.api import assert_matches, check, emulate
    from kassay.checkpoints.declaring import checkpoint
    from kassay.results import Finding, Result, Verdict
    from kassay.tracing.payload_tensors import compare_payloads, embed, unembed
    from kassay.tracing.wide import wide_values

__all__ = [
    "Finding",
    "Result",
    "Verdict",
    "assert_matches",
    "check",
    "checkpoint",
    "compare_payloads",
    "embed",
    "emulate",
    "unembed",
    "wide_values",
]

# Imported on first use, so that `import kassay` and the command line do not import torch.
_HOMES = {
    **dict.fromkeys(("assert_matches", "check", "emulate"), "kassay.api"),
    **dict.fromkeys(("Finding", "Result", "Verdict"), "kassay.results"),
    **dict.fromkeys(("compare_payloads", "embed", "unembed"), "kassay.tracing.payload_tensors"),
    "checkpoint": "kassay.checkpoints.declaring",
    "wide_values": "kassay.tracing.wide",
}


def __getattr__(name: str) -> Any:
    if name == "contracts":
        return import_module("kassay.contracts")
    if name not in _HOMES:
        raise AttributeError(f"module 'kassay' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return __all__
