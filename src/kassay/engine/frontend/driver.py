"""A Triton driver whose device is the current session's target, and whose launches go to the engine."""

import operator
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import torch
from triton.backends.compiler import GPUTarget
from triton.backends.driver import DriverBase
from triton.testing import do_bench

from kassay.engine import ir
from kassay.engine.frontend.instrumentation import instrumented, rules_of_launch
from kassay.engine.frontend.sessions import OPEN, current
from kassay.engine.frontend.translation import translate
from kassay.engine.runtime.launch import launch
from kassay.numerics.fpsan.releases import Rules

_WARP_SIZE = 32
_THREADS_PER_BLOCK = 1024
_REGISTERS_PER_BLOCK = 65536
_REGISTERS_PER_THREAD = 32


class _Device(int):
    """Device 0, with a hash for each target. Triton files kernels by device, so a real GPU never finds the engine's."""

    setting: tuple[int | bool, ...]
    """The options of the session that bear on what the front end makes."""

    def __hash__(self) -> int:
        return hash((_Device, self.setting))


class Utilities:
    def get_device_properties(self, device: object) -> dict[str, int]:
        target = current().options.target
        return {
            "max_shared_mem": target.shared_memory_bytes,
            "max_num_regs": _REGISTERS_PER_BLOCK,
            "multiprocessor_count": target.multiprocessors,
            "warpSize": _WARP_SIZE,
            "sm_clock_rate": target.clock_khz,
            "mem_clock_rate": target.memory_clock_khz,
            "mem_bus_width": target.memory_bus_bits,
        }

    def load_binary(self, name: str, binary: bytes, shared: int, device: int) -> tuple[str, bytes, int, int, int]:
        """The module, the function, the registers, the spills and the most threads. Host code divides by the third."""
        return name, binary, _REGISTERS_PER_THREAD, 0, _THREADS_PER_BLOCK

    def unload_module(self, module: object) -> None:
        """A real GPU's kernel that is collected during a session stays loaded."""

    def set_printf_fifo_size(self, size: int) -> None:
        """The engine's prints have no limit."""


class Launcher:
    """Made for each compiled kernel. Another build of Triton overrides `translated` and `arguments`."""

    def __init__(self, source: Any, metadata: Any) -> None:
        self.source, self._metadata = source, metadata
        self._debug = metadata.asked_for_debug
        self._kernels: dict[Rules | None, ir.Kernel] = {}

    def __call__(self, x: int, y: int, z: int, stream: object, binary: bytes, *rest: Any) -> None:
        _, description, enter_hook, exit_hook, *given = rest
        session = current()
        if (rules := rules_of_launch(session, self._metadata)) not in self._kernels:
            self._kernels[rules] = instrumented(self.translated(binary.decode()), rules)
        grid = (operator.index(x), operator.index(y), operator.index(z))
        arguments = self.arguments(given, grid)
        if enter_hook is not None:
            enter_hook(description)
        launch(self._kernels[rules], grid, arguments, session, debug=self._debug)
        if exit_hook is not None:
            exit_hook(description)

    def translated(self, text: str) -> ir.Kernel:
        return translate(text, self._constants())

    def arguments(self, given: Sequence[object], grid: tuple[int, int, int]) -> list[object]:
        """One for each argument of the kernel's body."""
        return list(_flatten(self._types(given), given))

    def _constants(self) -> dict[str, int | float]:
        names = self.source.fn.arg_names
        values = {path: getattr(value, "value", value) for path, value in self.source.constants.items()}
        return {names[path[0]]: x for path, x in values.items() if len(path) == 1 and type(x) in (int, float)}

    def _types(self, given: Sequence[object]) -> list[Any]:
        """Code that relaunches a compiled kernel may leave out the constexprs."""
        signature = self.source.signature
        declared = {parameter.name for parameter in self.source.fn.params if parameter.is_constexpr}
        for types in (
            list(signature.values()),
            [type for name, type in signature.items() if name not in declared],
            [type for type in signature.values() if type != "constexpr"],
        ):
            if len(types) == len(given):
                return types
        raise TypeError(f"{self.source.name} takes {len(signature)} arguments, but {len(given)} were given.")


def _flatten(types: Iterable[Any], arguments: Iterable[Any]) -> Iterator[object]:
    for type, argument in zip(types, arguments, strict=True):
        if isinstance(type, tuple):
            yield from _flatten(type, argument)
        elif type.startswith("tensordesc"):
            # The rewrite to pointers expands the descriptor, and the front end had already added its layout after it.
            layout = (*argument.shape, *argument.strides)
            rounding = (argument.round_f32_to_tf32,) if hasattr(argument, "round_f32_to_tf32") else ()
            yield from (argument.base, *layout, argument.padding == "nan", *rounding, *layout)
        elif type != "constexpr":
            yield argument


class EngineDriver(DriverBase):
    utils = Utilities()
    launcher_cls: type[Launcher] = Launcher

    @staticmethod
    def is_active() -> bool:
        return bool(OPEN)

    def get_current_target(self) -> GPUTarget:
        return GPUTarget("cuda", current().options.target.capability, _WARP_SIZE)

    def get_device_capability(self, device: object = None) -> tuple[int, int]:
        return divmod(current().options.target.capability, 10)

    def get_current_device(self) -> int:
        device = _Device(0)
        options = current().options
        knobs = options.follows_knobs and options.arithmetic == "native"
        device.setting = (options.target.capability, options.arithmetic == "fpsan", knobs, options.fpsan.extended)
        return device

    def set_current_device(self, device: object) -> None:
        """There is one device."""

    def get_current_stream(self, device: object = None) -> int:
        return 0

    def get_active_torch_device(self) -> torch.device:
        return torch.device("cuda", 0)

    def get_device_interface(self) -> Any:
        return torch.cuda

    def map_python_to_cpp_type(self, ty: str) -> str:
        from triton.backends.nvidia.driver import ty_to_cpp  # Other builds lack it.

        return ty_to_cpp(ty)

    def get_benchmarker(self) -> Any:
        return do_bench

    def get_empty_cache_for_benchmark(self) -> Any:
        """There is no L2 cache to flush."""

    def clear_cache(self, cache: object) -> None:
        """There is no L2 cache to flush."""
