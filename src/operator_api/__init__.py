"""The names that operator files import. docs/operator-files.md describes them."""

from operator_api.declarations import Domain, InputBundle, LaunchPlan, OperatorCase, ShmemConfig, ShmemEngine
from operator_api.runtime import PrepareContext, RuntimeContext

__all__ = [
    "Domain",
    "InputBundle",
    "LaunchPlan",
    "OperatorCase",
    "PrepareContext",
    "RuntimeContext",
    "ShmemConfig",
    "ShmemEngine",
]
