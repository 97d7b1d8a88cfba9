"""LLVM IR to machine code for this processor, kept on disk and linked into the process."""

import hashlib
import itertools
import os
import tempfile
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import llvmlite
from llvmlite import binding, ir

_LLVM = threading.RLock()
"""LLVM's context serves one thread at a time."""
_LIBRARY_NUMBERS = itertools.count()


def cache_folder() -> Path:
    home = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    return Path(os.environ.get("KASSAY_CACHE_DIR") or Path(home, "kassay"))


@cache
def _features() -> str:
    return binding.get_host_cpu_features().flatten()


def register_file_bytes() -> int:
    return 2048 if "+avx512f" in _features() else 512


@cache
def _machine() -> Any:
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    target = binding.Target.from_default_triple()
    return target.create_target_machine(binding.get_host_cpu_name(), _features(), opt=1, reloc="pic", codemodel="small")


@cache
def _linker() -> Any:
    _machine()
    return binding.create_lljit_compiler()


@cache
def generator_digest() -> bytes:
    """Of everything but the kernel that decides its machine code."""
    root = Path(__file__).parents[2]
    sources = [path.read_bytes() for name in ("engine", "numerics") for path in sorted((root / name).rglob("*.py"))]
    return hashlib.sha256(b"".join(sources) + f"{llvmlite.__version__} {_features()}".encode()).digest()


def compile_module(module: Any) -> bytes:
    """The lowering already makes vector code, so a few clean-up passes do what -O2 would, in less time."""
    text = str(module)
    with _LLVM:
        parsed = binding.parse_assembly(text)
        parsed.triple, parsed.data_layout = _machine().triple, str(_machine().target_data)
        parsed.verify()
        passes = binding.create_new_module_pass_manager()
        passes.add_sroa_pass()
        passes.add_simplify_cfg_pass()
        passes.add_instruction_combine_pass()
        passes.run(parsed, binding.create_pass_builder(_machine(), binding.create_pipeline_tuning_options(1)))
        return _machine().emit_object(parsed)


def cached_object(key: str, build: Callable[[Any], None]) -> bytes:
    """The machine code that `build` puts in a module. A damaged file is made again; a full disk only costs time."""
    path = cache_folder() / f"{hashlib.sha256(generator_digest() + key.encode()).hexdigest()}.o"
    with suppress(OSError):
        stored = path.read_bytes()
        if stored[:32] == hashlib.sha256(stored[32:]).digest():
            return stored[32:]
    module = ir.Module()
    build(module)
    image = compile_module(module)
    with suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=path.parent, delete=False) as file:
            file.write(hashlib.sha256(image).digest() + image)
        os.replace(file.name, path)
    return image


def link(image: bytes, exports: Sequence[str], imports: Mapping[str, int]) -> Any:
    """A library that maps each export to its address. The code lives as long as the library does."""
    builder = binding.JITLibraryBuilder().add_object_img(image).add_current_process()
    for name, address in imports.items():
        builder.import_symbol(name, address)
    for name in exports:
        builder.export_symbol(name)
    with _LLVM:
        return builder.link(_linker(), f"library{next(_LIBRARY_NUMBERS)}")
