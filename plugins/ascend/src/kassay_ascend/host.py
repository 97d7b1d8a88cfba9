"""Host code made to see an NPU: `torch_npu` and `torch.npu`, over the GPU that kassay pretends."""

import dis
import importlib.util
import inspect
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from importlib.machinery import ModuleSpec
from types import ModuleType, SimpleNamespace
from typing import Any

import torch

from kassay.plugin.guests import Target
from kassay.plugin.host import Patch, applied, called, ignore, is_users, returning, wrapping
from kassay_ascend import fused_ops
from kassay_ascend.chips import KIND, chip_for, cube_cores, triton_properties

_PACKAGE = "torch_npu"
_TRANSFER = "torch_npu.contrib.transfer_to_npu"
_PLAIN_FORMAT = 2
"""ACL_FORMAT_ND."""


@contextmanager
def pretending(target: Target) -> Iterator[None]:
    """With a GPU for a target, the NPU appears only at an `import torch_npu` that would otherwise end the program."""
    with ExitStack() as stack:
        importer = _Importer(chip_for(target), stack)
        sys.meta_path.append(importer)
        stack.callback(sys.meta_path.remove, importer)
        if target.kind == KIND:
            importer.start()  # As torch loads torch_npu by itself.
        yield


def show_npu() -> None:
    """For code that can only be meant for an NPU. It lasts as long as the pretence."""
    importers = [finder for finder in sys.meta_path if isinstance(finder, _Importer)]
    if importers and not any(each.is_started for each in importers):
        importers[-1].start()


class _Importer:
    def __init__(self, chip: Target, stack: ExitStack) -> None:
        self._chip, self._stack = chip, stack
        self._modules: dict[str, ModuleType] = {}

    @property
    def is_started(self) -> bool:
        return bool(self._modules)

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name == _PACKAGE and not self.is_started and _is_insisted_on():
            self.start()
        return self._modules[name].__spec__ if name in self._modules else None

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        return self._modules[spec.name]

    def exec_module(self, module: ModuleType) -> None:
        if module.__name__ == _TRANSFER:
            is_cuda = Patch(torch.Tensor, "is_cuda", vars(torch.Tensor)["is_npu"])
            self._stack.enter_context(applied([is_cuda, Patch(torch.cuda, "is_available", returning(True))]))

    def start(self) -> None:
        members = {"__version__": torch.__version__, "get_npu_format": returning(_PLAIN_FORMAT)}
        package = self._module(_PACKAGE, **members, __getattr__=fused_ops.find)
        npu = self._module(f"{_PACKAGE}.npu", **_queries(self._chip), __getattr__=partial(_from, torch.cuda))
        self._module(f"{_PACKAGE}.npu.amp", __getattr__=partial(_from, torch.cuda.amp))
        self._module(f"{_PACKAGE}.contrib")
        self._module(_TRANSFER)
        for name, module in self._modules.items():
            parent, _, last = name.rpartition(".")
            self._stack.callback(_restore, name, sys.modules.pop(name, None))
            if name != _TRANSFER:  # Importing it is what takes effect.
                sys.modules[name] = module
                vars(self._modules.get(parent, package)).update({last: module} if parent else {})
        self._stack.callback(_restore, "torch.npu", sys.modules.get("torch.npu"))
        sys.modules["torch.npu"] = npu
        self._stack.enter_context(called(KIND, npu))
        self._stack.enter_context(applied(_patches(self._chip)))

    def _module(self, name: str, **members: Any) -> ModuleType:
        self._modules[name] = module = ModuleType(name)
        vars(module).update(members, __spec__=ModuleSpec(name, self, is_package=True), __path__=[])  # type: ignore[arg-type]
        return module


def _restore(name: str, module: ModuleType | None) -> None:
    sys.modules.pop(name, None)
    sys.modules.update({name: module} if module else {})


def _from(module: ModuleType, name: str) -> Any:
    if name.startswith("_"):
        raise AttributeError(name)
    return getattr(module, name.replace("NPU", "CUDA"))


def _is_insisted_on() -> bool:
    """Whether the user's own code imports the package, outside any `try`. Code that only looks for it finds none."""
    frame = inspect.currentframe()
    while frame is not None and frame.f_code.co_code[frame.f_lasti] != dis.opmap["IMPORT_NAME"]:
        frame = frame.f_back
    if frame is None or not is_users(frame.f_code.co_filename):
        return False
    code: Any = dis.Bytecode(frame.f_code)
    name = next(each.argval for each in code if each.offset == frame.f_lasti)
    is_guarded = any(entry.start <= frame.f_lasti < entry.end for entry in code.exception_entries)
    return name.partition(".")[0] == _PACKAGE and not is_guarded


def _queries(chip: Target) -> dict[str, Any]:
    """Where `torch.npu` differs from `torch.cuda`."""
    cores = {"cube_core_num": cube_cores(chip), "vector_core_num": chip.multiprocessors}
    memory = {"total_memory": chip.memory_bytes, "L2_cache_size": chip.l2_cache_bytes}
    properties = SimpleNamespace(name=chip.product, multi_processor_count=chip.multiprocessors, **cores, **memory)
    return {
        **dict.fromkeys(("is_available", "is_support_inf_nan"), returning(True)),
        **dict.fromkeys(("set_compile_mode", "set_option"), ignore),
        **{name: SimpleNamespace() for name in ("config", "matmul", "conv")},
        "get_device_name": returning(chip.product),
        "get_device_properties": returning(properties),
        "get_device_limit": lambda device=None: dict(cores),
    }


def _through_gloo(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    def renamed(value: object) -> object:
        return "gloo" if isinstance(value, str) and "hccl" in value.replace(",", ":").split(":") else value

    return function(*map(renamed, args), **{name: renamed(value) for name, value in kwargs.items()})


def _patches(chip: Target) -> Iterator[Patch]:
    yield Patch(torch.cuda.Stream, "npu_stream", property(lambda stream: stream.cuda_stream))
    if torch.distributed.is_available():
        yield Patch(torch.distributed, "is_hccl_available", returning(True))
        yield from (wrapping(torch.distributed, name, _through_gloo) for name in ("init_process_group", "new_group"))
    if importlib.util.find_spec("triton") is not None:
        from kassay.plugin.frontend import Utilities

        yield wrapping(Utilities, "get_device_properties", lambda ask, *args: ask(*args) | triton_properties(chip))
