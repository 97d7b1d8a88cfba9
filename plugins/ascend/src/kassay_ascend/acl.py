"""ACL through ctypes: its functions, and a device whose resources are all given back, however the work ends."""

import ctypes
import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from ctypes import byref, c_char_p, c_int32, c_int64, c_size_t, c_uint32, c_uint64, c_void_p
from pathlib import Path
from typing import Any

from kassay_ascend import cann
from kassay_ascend.request import UNAVAILABLE, RunnerError

_OTHER_LIBRARIES = ("libmsprofiler.so", "libnnopbase.so", "libopapi.so")
_MOCK_MARK = "kassayMockAcl"
_TO_DEVICE, _TO_HOST, _HUGE_FIRST = 1, 2, 0
_NO_METRICS, _TASK_TIME = 0xFF, 0x2
_POINTER = c_void_p
_SIGNATURES: dict[str, tuple[Any, ...]] = {
    "aclInit": (c_int32, c_char_p),
    "aclFinalize": (c_int32,),
    "aclGetRecentErrMsg": (c_char_p,),
    "aclrtGetSocName": (c_char_p,),
    "aclrtGetDeviceCount": (c_int32, _POINTER),
    "aclrtSetDevice": (c_int32, c_int32),
    "aclrtResetDevice": (c_int32, c_int32),
    "aclrtCreateStream": (c_int32, _POINTER),
    "aclrtDestroyStream": (c_int32, _POINTER),
    "aclrtSynchronizeStream": (c_int32, _POINTER),
    "aclrtMalloc": (c_int32, _POINTER, c_size_t, c_int32),
    "aclrtFree": (c_int32, _POINTER),
    "aclrtMemcpy": (c_int32, _POINTER, c_size_t, _POINTER, c_size_t, c_int32),
    "aclprofInit": (c_int32, c_char_p, c_size_t),
    "aclprofCreateConfig": (_POINTER, _POINTER, c_uint32, c_int32, _POINTER, c_uint64),
    "aclprofStart": (c_int32, _POINTER),
    "aclprofStop": (c_int32, _POINTER),
    "aclprofDestroyConfig": (c_int32, _POINTER),
    "aclprofFinalize": (c_int32,),
    "aclCreateTensor": (
        _POINTER, _POINTER, c_uint64, c_int32, _POINTER, c_int64, c_int32, _POINTER, c_uint64, _POINTER,
    ),
    "aclCreateScalar": (_POINTER, _POINTER, c_int32),
    "aclDestroyTensor": (c_int32, _POINTER),
    "aclDestroyScalar": (c_int32, _POINTER),
}  # fmt: skip
"""The result's type, then the parameters'."""


class Acl:
    """CANN's libraries. All but the runtime are loaded only when a function is not found in those before."""

    def __init__(self) -> None:
        if (home := cann.toolkit()) is None or cann.why_no_runtime():
            raise RunnerError("runtime_unavailable", cann.why_no_runtime(), UNAVAILABLE)
        try:
            self._libraries = [ctypes.CDLL(str(home / "lib64" / cann.RUNTIME), ctypes.RTLD_GLOBAL)]
        except OSError as error:
            raise RunnerError("runtime_unavailable", f"CANN's runtime does not load: {error}", UNAVAILABLE) from error
        self._unloaded = [path for name in _OTHER_LIBRARIES if (path := home / "lib64" / name).is_file()]
        self._troubles = ""
        self._functions: dict[str, Any] = {}

    @property
    def is_hardware(self) -> bool:
        """It takes a sign of the real driver, so that no stand-in passes for a chip by saying nothing."""
        return cann.has_driver() and not hasattr(self._libraries[0], _MOCK_MARK)

    def function(self, name: str, *signature: Any) -> Any:
        if name not in self._functions:
            while not (owners := [each for each in self._libraries if hasattr(each, name)]):
                if not self._unloaded:
                    raise RunnerError("runtime_unavailable", f"CANN has no {name}.{self._troubles}", UNAVAILABLE)
                try:
                    self._libraries.append(ctypes.CDLL(str(self._unloaded.pop(0)), ctypes.RTLD_GLOBAL))
                except OSError as error:
                    self._troubles += f" {error}"
            function = self._functions[name] = getattr(owners[0], name)
            function.restype, *parameters = signature or _SIGNATURES[name]
            function.argtypes = parameters
        return self._functions[name]

    def call(self, name: str, *arguments: object, code: str = "runtime_failed") -> None:
        if status := self.function(name)(*arguments):
            detail = (self.function("aclGetRecentErrMsg")() or b"").decode(errors="replace").strip()
            raise RunnerError(code, f"{name} failed with status {status}. {detail}".strip())

    def create(self, name: str, *arguments: object, code: str = "runtime_failed") -> int:
        if not (pointer := self.function(name)(*arguments)):
            raise RunnerError(code, f"{name} gave a null pointer.")
        return pointer

    def release_later(self, stack: ExitStack, name: str, *arguments: object) -> None:
        def release(kind: type[BaseException] | None, *_: object) -> None:
            with suppress(*(RunnerError,) if kind else ()):  # The first failure is the one to report.
                self.call(name, *arguments)

        stack.push(release)

    def count_devices(self) -> int:
        count = c_uint32()
        self.call("aclrtGetDeviceCount", byref(count))
        return count.value

    def initialise(self, stack: ExitStack) -> None:
        self.call("aclInit", None)
        self.release_later(stack, "aclFinalize")


class Card:
    """One device and one stream on it, for as long as `stack` lasts."""

    def __init__(self, acl: Acl, index: int, stack: ExitStack) -> None:
        self.acl, self.index, self.stream = acl, index, c_void_p()
        acl.initialise(stack)
        if index >= (count := acl.count_devices()):
            raise RunnerError("device_unavailable", f"There is no device {index}: ACL sees {count}.", UNAVAILABLE)
        acl.call("aclrtSetDevice", index)
        acl.release_later(stack, "aclrtResetDevice", index)
        acl.call("aclrtCreateStream", byref(self.stream))
        acl.release_later(stack, "aclrtDestroyStream", self.stream)
        self.soc_name: str = (acl.function("aclrtGetSocName")() or b"").decode(errors="replace")

    def allocate(self, size: int, stack: ExitStack) -> int | None:
        """ACL refuses a size of 0, so that gives a null pointer."""
        if not size:
            return None
        pointer = c_void_p()
        self.acl.call("aclrtMalloc", byref(pointer), size, _HUGE_FIRST, code="allocation_failed")
        self.acl.release_later(stack, "aclrtFree", pointer)
        return pointer.value

    def upload(self, address: int, data: bytes) -> None:
        self.acl.call("aclrtMemcpy", address, len(data), data, len(data), _TO_DEVICE, code="copy_failed")

    def download(self, address: int, size: int) -> bytes:
        buffer = ctypes.create_string_buffer(size)
        self.acl.call("aclrtMemcpy", buffer, size, address, size, _TO_HOST, code="copy_failed")
        return buffer.raw

    def finish(self, enqueue: Callable[[], object]) -> None:
        """It waits even after a failure, since part of the work may be under way in memory that is to be freed."""
        with ExitStack() as stack:
            self.acl.release_later(stack, "aclrtSynchronizeStream", self.stream)
            enqueue()

    @contextmanager
    def profiling(self, folder: Path) -> Iterator[None]:
        acl, path = self.acl, os.fsencode(folder)
        with ExitStack() as stack:
            acl.call("aclprofInit", path, len(path))
            acl.release_later(stack, "aclprofFinalize")
            config = acl.create("aclprofCreateConfig", (c_uint32 * 1)(self.index), 1, _NO_METRICS, None, _TASK_TIME)
            acl.release_later(stack, "aclprofDestroyConfig", config)
            acl.call("aclprofStart", config)
            acl.release_later(stack, "aclprofStop", config)
            yield
