"""triton-ascend 3.2.0 made to send its launches to the engine. Its own front end and its own rules still apply."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack
from functools import partial
from types import ModuleType
from typing import Any
from unittest.mock import patch

import torch
import triton.triton_patch  # noqa: F401  Later builds are laid out otherwise, and are refused here.
from triton._C.libtriton import ir as mlir
from triton._C.libtriton import passes
from triton.backends import Backend, backends
from triton.backends.ascend import compiler as ascend_compiler
from triton.backends.ascend import driver as ascend_driver
from triton.backends.compiler import GPUTarget
from triton.compiler import compiler
from triton.language import semantic
from triton.language.extra.ascend import libdevice
from triton.runtime import Autotuner, driver

from kassay.plugin import frontend
from kassay.plugin.frontend import Finding, KernelError, Verdict, ir
from kassay.plugin.guests import Target
from kassay_ascend import chips
from kassay_ascend.triton_descriptors import with_pointer_types
from kassay_ascend.triton_imports import newer_paths
from kassay_ascend.triton_names import constants_of, name_values
from kassay_ascend.triton_ops import spelled_out


def _chip() -> Target:
    return chips.chip_for(frontend.current().options.target)


class _Backend(ascend_compiler.AscendBackend):
    """Ascend's options, with none of its passes. The binary is the text of the TTIR."""

    def hash(self) -> str:
        return str(self.target)

    def parse_options(self, given: Mapping[str, Any]) -> Any:
        fixed = frontend.engine_options(given)
        options = super().parse_options({**given, **fixed})
        vars(options).update(fixed)
        return options

    def add_stages(self, stages: dict[str, Any], options: Any) -> None:
        stages["ttir"] = _print_module
        stages[self.binary_ext] = lambda text, metadata: text.encode()

    def pack_metadata(self, metadata: Any) -> None:
        """The launcher is given all of it."""

    def get_attrs_descriptor(self, parameters: Any, arguments: Any) -> Any:
        descriptor = super().get_attrs_descriptor(parameters, arguments)
        descriptor.arg_properties["tt.divisibility"] = []  # Alignment changes no result, so one compilation serves.
        return descriptor

    def get_module_map(self) -> dict[str, ModuleType]:
        return {"triton.language.extra.libdevice": libdevice}


def _print_module(module: Any, metadata: dict[str, Any]) -> str:
    metadata.update(name="", shared=1)
    if "!tt.ptr<tensor<" in module.str():
        manager = mlir.pass_manager(module.context)
        passes.common.add_inliner(manager)
        passes.ttir.add_rewrite_tensor_pointer(manager)
        manager.run(module)
    return frontend.printed(module)


class _Launcher(frontend.Launcher):
    def __init__(self, source: Any, metadata: Any) -> None:
        super().__init__(source, metadata)
        self._names = [name for name in source.signature if name not in source.constants]
        self._barrier: ir.Kernel | None = None
        """The kernel, if its programs wait for each other."""

    def translated(self, text: str) -> ir.Kernel:
        kernel = frontend.translate(with_pointer_types(text), constants_of(self.source), partial(_adapted, self._names))
        self._barrier = kernel if len(kernel.body.arguments) > len(self._names) else None
        return kernel

    def arguments(self, given: Sequence[object], grid: tuple[int, int, int]) -> list[object]:
        by_name = dict(zip(self.source.signature, given, strict=True))
        arguments = [by_name[name] for name in self._names]
        if self._barrier is None:
            return arguments
        _require_cores(self._barrier, grid[0] * grid[1] * grid[2])
        with frontend.untraced():
            return [*arguments, torch.zeros(1, dtype=torch.int32)]


def _adapted(parameters: Sequence[str], kernel: ir.Kernel) -> ir.Kernel:
    name_values(kernel, parameters)
    return spelled_out(kernel)


def _require_cores(kernel: ir.Kernel, programs: int) -> None:
    """Programs that find no free core start only when others have ended, so they never reach a barrier."""
    ops, chip = list(kernel.body.walk()), _chip()
    has_dot = any(op.name == "tt.dot" for op in ops)
    kind, cores = ("cube", chips.cube_cores(chip)) if has_dot else ("vector", chip.multiprocessors)
    if programs > cores:
        line = next(op.line for op in ops if kernel.body.arguments[-1] in op.operands)
        message = (
            f"{line} waits for all {programs} programs, but the {chip.product} runs {cores} at once, one on each "
            f"{kind} core. Launch no more than that, or name your chip with --target."
        )
        finding = Finding(kind="deadlock", verdict=Verdict.ERROR, message=message, suspects=(line,))
        frontend.current().report(finding)
        raise KernelError(finding)


class _Utilities(frontend.Utilities):
    def get_device_properties(self, device: object) -> dict[str, int]:
        return {"max_shared_mem": 1, **chips.triton_properties(_chip())}

    def load_binary(self, *arguments: Any) -> Any:
        return super().load_binary(*arguments)[:4]

    def get_arch(self) -> str:
        return _chip().product

    def get_aicore_num(self) -> int:
        return chips.cube_cores(_chip())

    def get_aivector_core_num(self) -> int:
        return _chip().multiprocessors

    def set_device_limit(self, *arguments: object) -> None:
        """The engine has no stack sizes or time-outs to set."""


class _Driver(frontend.EngineDriver):
    utils = _Utilities()
    launcher_cls = _Launcher

    def get_current_target(self) -> GPUTarget:
        return GPUTarget(chips.KIND, _chip().product, 0)

    def get_empty_cache_for_benchmark(self) -> torch.Tensor:
        return torch.empty(0)


class TritonAscend(frontend.FrontEnd):
    def installed(self) -> AbstractContextManager[object]:
        with ExitStack() as stack:
            stack.enter_context(patch.dict(backends, ascend=Backend(_Backend, _Driver)))
            stack.enter_context(newer_paths())
            return stack.pop_all()

    def patches(self) -> frontend.Patches:
        engine, full, source_hash = _Driver(), semantic.full, compiler.ASTSource.hash

        def marked(shape: Any, value: Any, dtype: Any, builder: Any) -> Any:
            scalar = frontend.mark_exact(full((), value, dtype, builder), value, dtype, builder)
            return semantic.splat(scalar, shape, builder)

        yield from ((driver, name, engine) for name in ("active", "default"))
        yield from ((module, "NPUUtils", _Utilities) for module in (ascend_driver, ascend_compiler))
        yield compiler, "triton_key", frontend.compiler_key
        # The cached text holds the file's name.
        yield compiler.ASTSource, "hash", lambda source: source_hash(source) + source.fn.fn.__code__.co_filename
        yield semantic, "full", marked
        yield from frontend.tuner_patches()
        prune = Autotuner.prune_configs
        # The tuner of `enable_ascend_autotune` resets the outputs and keeps its choice only if several were left.
        yield Autotuner, "prune_configs", lambda tuner, given: prune(tuner, given) * (1 + ("warmup" in given))
        yield Autotuner, "_profile", lambda *args, **kwargs: None

    def session_patches(self) -> frontend.Patches:
        for module in ("triton.runtime.libentry", "flag_gems.utils.libentry"):
            yield from frontend.library_patches(module)
