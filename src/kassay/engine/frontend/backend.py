"""A Triton compiler back end that stops at TTIR. Its binary is the module's text."""

import re
from collections.abc import Mapping
from functools import partial
from typing import Any

from triton._C.libtriton import ir, passes
from triton.backends.compiler import Language
from triton.backends.nvidia.compiler import CUDABackend
from triton.compiler.compiler import CompiledKernel

from kassay.engine.frontend.emitting import compiler_key, engine_options, printed
from kassay.engine.frontend.instrumentation import simplify
from kassay.engine.frontend.sessions import current, unsupported
from kassay.engine.knobs import names_fpsan
from kassay.results import SourceLine

# Triton would blame the kernel for these. Let through, they are reported as beyond the engine.
_AMD_FLOAT8 = ("fp8e4b8", "fp8e5b16")
_BLOCK_POINTER = "!tt.ptr<tensor<"
_DESCRIPTOR = "!tt.tensordesc<"
_DESCRIPTOR_IN_CALL = re.compile(rf"(tt\.call|cf\.\w+) .*{_DESCRIPTOR}")


class EngineBackend(CUDABackend):
    """NVIDIA's options, types and libdevice, with none of its passes."""

    supports_native_tensor_specialization = False

    def hash(self) -> str:
        return f"{compiler_key()}-{self.target.arch}"

    def parse_options(self, opts: Mapping[str, Any]) -> Any:
        engine, fixed = current().options, engine_options(opts)
        options = super().parse_options({**opts, **fixed})
        float8 = tuple(sorted({*options.supported_fp8_dtypes, *_AMD_FLOAT8}))
        splits_dots = engine.target.capability >= 80 and not engine.fpsan.extended
        vars(options).update(fixed, supported_fp8_dtypes=float8, splits_dots=splits_dots)
        return options

    def add_stages(self, stages: dict[str, Any], options: Any, language: Any) -> None:
        stages["ttir"] = partial(_print_module, options=options)
        stages[self.binary_ext] = lambda text, metadata: text.encode()

    # Alignment changes no result, so one compilation serves every size.
    @staticmethod
    def get_int_specialization(argument: object, **kwargs: object) -> str:
        return ""

    get_tensor_specialization = get_int_specialization

    @staticmethod
    def parse_attr(description: str) -> list[object]:
        return []


class EngineKernel(CompiledKernel):
    def __del__(self) -> None:
        """Triton would ask whichever driver is active by then to unload a module that it never loaded."""


def cache_key(source: Any, backend: EngineBackend, options: Any, env_vars: Mapping[str, str]) -> str:
    """Triton's own key leaves out the file that the lines are in."""
    if not hasattr(source, "fn"):
        raise unsupported(SourceLine(str(source.path), 1), "a kernel given as IR")
    code = source.fn.fn.__code__
    if source.language is not Language.TRITON:
        raise unsupported(SourceLine(code.co_filename, code.co_firstlineno), "Gluon")
    compiler = (backend.hash(), sorted(env_vars.items()))
    return repr((compiler, code.co_filename, source.hash(), source.signature, vars(options)))


def _print_module(module: Any, metadata: dict[str, Any], options: Any) -> str:
    # The use of shared memory is not known, but host code divides by it.
    metadata.update(name=module.get_entry_func_name(), shared=1024, warp_size=32)
    metadata.update(global_scratch_size=0, global_scratch_align=1, profile_scratch_size=0, profile_scratch_align=1)
    _rewrite_to_pointers(module)
    if names_fpsan(options.instrumentation_mode):
        simplify(module, options)
    return printed(module)


def _rewrite_to_pointers(module: Any) -> None:
    """The inliner also folds constants in their declared formats, so it runs only where a rewrite needs it."""
    text = module.str_nodebug()
    if _BLOCK_POINTER not in text and _DESCRIPTOR not in text:
        return
    manager = ir.pass_manager(module.context)
    if _BLOCK_POINTER in text or _DESCRIPTOR_IN_CALL.search(text):
        passes.common.add_inliner(manager)
    if _BLOCK_POINTER in text:
        passes.ttir.add_rewrite_tensor_pointer(manager)
    if _DESCRIPTOR in text:
        passes.ttir.add_rewrite_tensor_descriptor_to_pointer(manager)
    manager.run(module, "rewrite_to_pointers")
