"""A kernel's machine code in each arithmetic, with what its launches need to know about it."""

import ctypes
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any
from weakref import WeakKeyDictionary

from kassay.engine.abi import SiteFlag
from kassay.engine.accesses import Accesses, polls, synchronises
from kassay.engine.codegen.arithmetic import ARITHMETICS, TF32
from kassay.engine.codegen.lowering import Observer
from kassay.engine.codegen.overflow import spoil_wrapped_pointers
from kassay.engine.codegen.payloads import Payloads
from kassay.engine.codegen.program import build_kernel
from kassay.engine.codegen.scalars import ExactScalars, host_like_ops
from kassay.engine.ir import Kernel, Op
from kassay.engine.offsets import narrow_offsets
from kassay.engine.runtime.machine import cached_object, link
from kassay.engine.runtime.transfers import ROUTINES, build_routines
from kassay.numerics.formats import FLOAT32

_THRESHOLD_OPS = ("arith.cmpf", "arith.maxnumf", "arith.minnumf", "arith.maximumf", "arith.minimumf", "tt.clampf")


@dataclass(frozen=True)
class Variant:
    arithmetic: str
    checks: bool
    watches_offsets: bool
    exact_scalars: bool


@cache
def routines(checks: bool) -> Any:
    return link(cached_object(f"routines {checks}", partial(build_routines, checks=checks)), ROUTINES, {})


class Executable:
    def __init__(self, kernel: Kernel, variant: Variant) -> None:
        observers: list[Observer] = [spoil_wrapped_pointers] if variant.watches_offsets else []
        observers += [ExactScalars(kernel)] if variant.exact_scalars else []
        arithmetic = Payloads(kernel.fpsan) if kernel.fpsan else ARITHMETICS[variant.arithmetic]
        self.is_shadowed = arithmetic.shadowed
        build = partial(build_kernel, kernel=kernel, arithmetic=arithmetic, observers=observers)
        image = cached_object(f"{kernel.digest} {kernel.fpsan!r} {replace(variant, checks=False)}", build)
        self._library = link(
            image, ("run", "scratch_bytes"), {name: routines(variant.checks)[name] for name in ROUTINES}
        )
        self.run = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64)(self._library["run"])
        self.scratch_bytes: int = ctypes.CFUNCTYPE(ctypes.c_int64)(self._library["scratch_bytes"])()
        self.seconds_a_program: float | None = None
        """Of one thread's time, in the latest launch."""


class Compiled:
    def __init__(self, kernel: Kernel) -> None:
        self.ops = ops = list(kernel.body.walk())
        self.accesses = Accesses(kernel)
        self.site_flags = bytes(SiteFlag.ATOMIC * op.name.startswith("tt.atomic") for op in ops)
        self.undefined_loads = [site for site, op in enumerate(ops) if op.name == "tt.load" and len(op.operands) == 2]
        self.synchronises = any(map(synchronises, ops))
        self.scalar_signals = not any(op.operands[0].type.shape for op in self.accesses.signals)
        self.can_wait = any(map(polls, ops))
        self.may_not_end = any(op.name == "scf.while" for op in ops)
        self.prints = any(op.name in ("tt.print", "kassay.record") for op in ops)
        self.tf32_dots = {op.line for op in ops if _is_tf32(op)}
        self.scalar_differences = {op.line for op in host_like_ops(kernel) if op.name in ("arith.addf", "arith.subf")}
        ranges = (op.attributes for op in ops if op.name == "tt.make_range" and "added" not in op.attributes)
        self.block_sizes = {each["end"] - each["start"] for each in ranges}
        self.thresholds = {number for op in ops if op.name in _THRESHOLD_OPS for number in _constants(op)}
        self.narrow_offsets = [(x, self.accesses.arguments_behind(x.pointer)) for x in narrow_offsets(kernel)]
        self._executables: dict[Variant, Executable] = {}

    def executable(self, kernel: Kernel, variant: Variant) -> Executable:
        if variant not in self._executables:
            self._executables[variant] = Executable(kernel, variant)
        return self._executables[variant]


def _is_tf32(op: Op) -> bool:
    return op.attributes.get("inputPrecision") == TF32 and op.operands[0].type.element is FLOAT32


def _constants(op: Op) -> list[float]:
    numbers = []
    for operand in op.operands:
        while operand.producer and operand.producer.name in ("tt.splat", "tt.broadcast", "arith.extf", "arith.sitofp"):
            operand = operand.producer.operands[0]
        if operand.producer and operand.producer.name == "arith.constant":
            numbers.append(float(operand.producer.attributes["value"]))
    return [number for number in numbers if abs(number) < float("inf")]


_COMPILED: WeakKeyDictionary[Kernel, Compiled] = WeakKeyDictionary()


def compiled(kernel: Kernel) -> Compiled:
    if kernel not in _COMPILED:
        _COMPILED[kernel] = Compiled(kernel)
    return _COMPILED[kernel]
