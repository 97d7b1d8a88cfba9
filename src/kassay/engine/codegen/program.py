"""A kernel's entry point, which takes programs from the grid and runs them."""

from collections.abc import Sequence
from typing import Any

from kassay.engine.codegen import control, dot, folds, foreign, memory, shapes  # noqa: F401  They fill the table of ops.
from kassay.engine.codegen.arithmetic import Arithmetic
from kassay.engine.codegen.emit import F64, I64, PTR, Code
from kassay.engine.codegen.lowering import Lowering, Observer
from kassay.engine.codegen.records import Thread
from kassay.engine.codegen.tiles import Uniform
from kassay.engine.ir import Kernel
from kassay.numerics.formats import FloatFormat


def build_kernel(module: Any, kernel: Kernel, arithmetic: Arithmetic, observers: Sequence[Observer]) -> None:
    """Define `run(worker)`, which is not 0 if a program ended early, and `scratch_bytes()`."""
    code = Code(module, "program", [PTR])
    lowering = Lowering(kernel, Thread(code.parameters[0]), arithmetic, observers)
    arguments = []
    for number, value in enumerate(kernel.body.arguments):
        slot, element = lowering.thread.launch.pointer("arguments").at(number, I64), value.type.element
        if isinstance(element, FloatFormat):
            arguments.append(Uniform(arithmetic.from_real(slot.load(F64), element)))
        else:
            arguments.append(Uniform(slot.load(I64).to(lowering.kind(element))))
    lowering.run(kernel.body, arguments)
    code.finish(0)
    Code(module, "scratch_bytes", []).finish(lowering.scratch.bytes_needed)
    _build_loop(Code(module, "run", [PTR]))


def _build_loop(code: Code) -> None:
    thread = Thread(code.parameters[0])
    launch, worker = thread.launch, thread.worker
    with code.forever() as leave:
        first = launch.field("next_program").atomic("add", launch["batch"])
        leave.unless(first < launch["programs"])
        with code.loop(launch["batch"].at_most(launch["programs"] - first)) as offset:
            thread.check(launch.field("stop").load_shared())
            turn, wave = first + offset, launch["wave"]
            place = turn.binary("urem", wave)
            program = (turn - place + wave).at_most(launch["programs"]) - 1 - place
            worker.field("program").store(program)
            worker.field("segment").store(launch["first_segment"] + program)
            worker.field("known_count").store(code.index(0))
            thread.check(code.call("program", I64, worker.address))
    code.finish(0)
