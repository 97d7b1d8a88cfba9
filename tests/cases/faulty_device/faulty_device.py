"""A device whose compiler spoils one op. It is the engine, with other rounding, and opaque as a chip is.

The operator file names the op: FAULT = (line, "math.exp"). A third item "fused" makes the fault vanish in a kernel
that logs that line, and HEALING = (line, op) spoils one more.
"""

import sys
from contextlib import contextmanager
from dataclasses import replace

from kassay.devices.cpu import CpuEngine
from kassay.engine import running
from kassay.engine.ir import Integer
from kassay.engine.rewriting import Rewriter
from kassay.engine.session import Session
from kassay.results import Platform

_APPROXIMATE = ("math.exp", "math.exp2", "math.log", "math.log2", "math.rsqrt", "arith.divf")


def is_logging(op):
    return op.line.file.endswith("triton_log.py")


class Miscompiler(Rewriter):
    def __init__(self, kernel, faults):
        super().__init__(kernel)
        logged = {op.callers[0].line for op in kernel.body.walk() if is_logging(op) and op.callers}
        self._faults = {fault[:2] for fault in faults if not (fault[2:] and fault[0] in logged)}

    def visit(self, op):
        self.copy(op)
        if is_logging(op) or not op.results:
            return
        value = self.copies[result := op.results[0]]
        if (op.line.line, op.name) in self._faults and isinstance(value.type.element, Integer):
            self.copies[result] = self.emit("arith.xori", [value, self.constant(1, value.type)], value.type)
        elif (op.line.line, op.name) in self._faults:
            scaled = self.emit("arith.mulf", [value, self.constant(1.25, value.type)], value.type)
            self.copies[result] = self.emit("arith.addf", [scaled, self.constant(0.125, value.type)], value.type)
        elif op.name in _APPROXIMATE and value.type.element.bits == 32:
            self.copies[result] = self.emit("arith.mulf", [value, self.constant(1 + 2**-23, value.type)], value.type)


class FaultyDevice(CpuEngine):
    emulated = False

    def platform(self):
        return Platform(executed_on="mock", device="faulty")

    @contextmanager
    def watch(self, options):
        declared = vars(sys.modules["kassay_operator"])
        faults = [declared[name] for name in ("FAULT", "HEALING") if name in declared]

        def miscompile(kernel, arguments):
            return Miscompiler(kernel, faults).build(), arguments

        with running(replace(options, rewrite_launch=miscompile, reverse_order=True, checks=False)):
            yield Session(options)
