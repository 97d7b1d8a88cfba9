"""CUDA's libdevice."""

from kassay.engine.codegen.library.functions import FUNCTIONS, Function


def find_extern(symbol: str) -> Function | None:
    name = symbol.removeprefix("__nv_")
    return FUNCTIONS.get(name) or FUNCTIONS.get(name.removesuffix("f"))
