"""`torch.compile` runs its function as written. Inductor would build C++ for the CPU, which tests nothing of a GPU."""

import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch

from kassay.pretend.patches import Patch, wrapping


def _compile(_: object, model: Any = None, **options: object) -> Any:
    return (lambda function: function) if model is None else model


def eager() -> AbstractContextManager[Any]:
    """For what was compiled before the pretence began. Importing Dynamo takes a second, so it is not done for this."""
    return torch.compiler.set_stance("force_eager") if "torch._dynamo" in sys.modules else nullcontext()


def patches() -> Iterator[Patch]:
    yield wrapping(torch, "compile", _compile)
