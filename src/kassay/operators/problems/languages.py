"""Tell from an answer's source, before any of it runs, which languages its kernels are in."""

import ast
from collections.abc import Iterable, Iterator
from importlib.util import find_spec

from kassay.operators.problems.problem import Setting, refuse

_BY_MODULE = {
    "tilelang": "TileLang",
    "cutlass": "CuTe DSL",
    "cuda.tile": "cuTile",
    "cuda.bindings": "CUDA C++ (cuda-python)",
    "cudnn": "cuDNN's front end",
    "cupy": "CUDA C++ (CuPy)",
    "pycuda": "CUDA C++ (PyCUDA)",
    "numba.cuda": "Numba's CUDA",
    "flashinfer": "FlashInfer's compiled kernels",
    "triton.language.extra.tlx": "TLX",
    "triton.experimental.gluon": "Gluon",
}
_EXTENSION = "CUDA C++ (torch.utils.cpp_extension)"


def require_runnable(trees: Iterable[ast.Module], setting: Setting) -> list[str]:
    """The languages besides Triton and PyTorch, or an `unchecked` finding that names those which cannot run here."""
    found = dict(pair for tree in trees for pair in _languages(tree))
    if found and setting.emulated:
        refuse(
            "unsupported",
            f"The answer has kernels in {' and '.join(dict.fromkeys(found.values()))}, and the CPU engine runs only "
            f"Triton. Check it on a GPU.",
        )
    for module, language in found.items():
        if not _is_installed(module):
            refuse("unsupported", f"The answer has kernels in {language}, and {module} is not installed here.")
    return list(dict.fromkeys(found.values()))


def _languages(tree: ast.Module) -> Iterator[tuple[str, str]]:
    imported: dict[str, str] = {}
    for node in ast.walk(tree):
        if isinstance(node, ast.Import | ast.ImportFrom):
            prefix = f"{'.' * node.level}{node.module or ''}." if isinstance(node, ast.ImportFrom) else ""
            imported |= {each.asname or each.name: prefix + each.name for each in node.names}
    for module, language in _BY_MODULE.items():
        if any(f"{name}.".startswith(f"{module}.") for name in imported.values()):
            yield module, language
    # Answers in Triton often keep the import of load_inline from their prompt, so only a call counts.
    for call in (node for node in ast.walk(tree) if isinstance(node, ast.Call)):
        first, dot, rest = ast.unparse(call.func).partition(".")
        if (imported.get(first, first) + dot + rest).endswith(("load_inline", "cpp_extension.load")):
            yield "torch", _EXTENSION


def _is_installed(module: str) -> bool:
    try:
        return find_spec(module) is not None
    except ImportError:
        return False
