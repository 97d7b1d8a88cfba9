"""Python runs this as it starts, in every process of a program under `kassay exec` or `pytest --kassay`."""

import importlib.machinery
import importlib.util
import os
import sys


def _start() -> None:
    sys.path[:] = [entry for entry in sys.path if entry != os.path.dirname(__file__)]
    hidden = importlib.machinery.PathFinder.find_spec("sitecustomize")
    if hidden is not None and hidden.loader is not None:
        sys.modules["sitecustomize"] = module = importlib.util.module_from_spec(hidden)
        hidden.loader.exec_module(module)
    if importlib.util.find_spec("kassay") is not None:  # The program may start a Python from another environment.
        importlib.import_module("kassay.workflows.execute.joining").join()


_start()
