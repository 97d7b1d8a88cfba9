"""One launch of a kernel: its arguments, its run, and what it tells the session."""

import ctypes
import struct
import threading
from collections.abc import Sequence
from functools import cached_property
from math import prod
from typing import Any

import torch

from kassay.engine.abi import CELL_SEGMENT_SHIFT, CELL_SITE_SHIFT, HOST_CALL, Event, Launch, SiteFlag, Worker
from kassay.engine.accesses import ANYWHERE
from kassay.engine.ir import Kernel, Pointer
from kassay.engine.padding import padded
from kassay.engine.runtime.compiled import Variant, compiled
from kassay.engine.runtime.faults import Faults, array_at, narrow_offset_note
from kassay.engine.runtime.printing import print_operand
from kassay.engine.runtime.regions import Argument, Regions, other_tensors
from kassay.engine.runtime.signals import Signals
from kassay.engine.runtime.threads import Turns, run_grid
from kassay.engine.session import Session
from kassay.errors import KernelError
from kassay.numerics.formats import FloatFormat
from kassay.results import Finding, Verdict

Grid = tuple[int, int, int]
_GRID_LIMITS = (2**31 - 1, 65535, 65535)
_PROGRAMS_A_MULTIPROCESSOR = 16
_ONE_AT_A_TIME = threading.RLock()
"""As on one stream. Launches share the race shadows and the threads."""


def launch(kernel: Kernel, grid: Grid, arguments: Sequence[Any], session: Session, *, debug: bool) -> None:
    grid = (int(grid[0]), int(grid[1]), int(grid[2]))
    if session.options.rewrite_launch is not None:
        kernel, arguments = session.options.rewrite_launch(kernel, arguments)
    with _ONE_AT_A_TIME, torch._C.DisableTorchFunction():
        try:
            _check_grid(kernel, grid)
            _Run(padded(kernel), grid, arguments, session, debug).run()
        except KernelError as error:
            session.report(error.finding)
            raise error from None


def _check_grid(kernel: Kernel, grid: Grid) -> None:
    if not all(0 <= size <= limit for size, limit in zip(grid, _GRID_LIMITS, strict=True)):
        message = f"{kernel.name} ({kernel.line}) is launched on the grid {grid}. A GPU allows 0 to {_GRID_LIMITS}."
        raise KernelError(Finding(kind="grid", verdict=Verdict.ERROR, message=message, suspects=(kernel.line,)))


class _Run:
    current: "_Run"
    next_segment = 1

    def __init__(self, kernel: Kernel, grid: Grid, given: Sequence[Any], session: Session, debug: bool) -> None:
        self.kernel, self.session, self.compiled, options = kernel, session, compiled(kernel), session.options
        uses, parameters = self.compiled.accesses.uses, kernel.body.arguments
        self.tensors = {
            number: Argument.of(parameter.name, given[number], uses[number])
            for number, parameter in enumerate(parameters)
            if isinstance(parameter.type.element, Pointer)
        }
        arguments = list(self.tensors.values())
        self.regions = Regions(arguments + other_tensors(arguments, uses) if ANYWHERE in uses else arguments)
        if self.compiled.synchronises and any(each.synchronises_ranks for each in self.regions.arguments):
            raise KernelError.unsupported(kernel.line, "atomics or flags in memory that ranks share")
        pointers = map(self.regions.pointer, range(len(arguments)))
        words = [
            next(pointers) if number in self.tensors else _word(value, isinstance(parameter.type.element, FloatFormat))
            for number, (parameter, value) in enumerate(zip(parameters, given, strict=True))
        ]
        self.words = (ctypes.c_int64 * len(words))(*words)
        self.sites = ctypes.create_string_buffer(self.compiled.site_flags)
        for site in self.compiled.undefined_loads if options.poisoned_loads else ():
            if self.compiled.ops[site].line in options.poisoned_loads:
                self.sites[site] = bytes([SiteFlag.POISONED | SiteFlag.NEGATIVE * options.negative_poison])
        self.launch = Launch(
            ctypes.addressof(self.words),
            self.regions.address,
            len(self.regions.table),
            ctypes.addressof(self.sites),
            *grid,
            prod(grid),
            tf32_mask=-(2**13) if self.uses_tf32 else -1,
            asserts=options.checks or debug,
            host=_HOST_ADDRESS,
            wave=options.target.multiprocessors if options.reverse_order else 1,
            first_segment=_Run.next_segment,
        )
        self.faults = Faults(self.compiled.ops, self.regions, grid)
        self.signals = Signals(_Run.next_segment, prod(grid))
        self.failures: list[tuple[int, BaseException]] = []

    @property
    def uses_tf32(self) -> bool:
        return self.session.options.tf32 and self.session.options.target.capability >= 80

    @cached_property
    def bases(self) -> list[int]:
        return [0, *(argument.base for argument in self.regions.arguments)]

    def run(self) -> None:
        options, facts, regions = self.session.options, self.compiled, self.regions
        self._record()
        if not self.launch.programs:
            return
        # An offset can wrap and still land inside a storage only if the storage is that large.
        is_large = options.checks and any(x.size >= x.element_bytes << 31 for x in regions.arguments)
        exact_scalars = options.exact_scalars and bool(facts.scalar_differences)
        executable = facts.executable(self.kernel, Variant(options.arithmetic, options.checks, is_large, exact_scalars))
        if executable.is_shadowed:
            regions.add_wide_shadows()
        if options.checks:
            regions.confine_stores()
            if self.launch.programs > 1:
                regions.add_race_shadows(scalar_signals=facts.scalar_signals)
        _Run.current = self
        if options.launch_seconds is not None:
            (alarm := threading.Timer(options.launch_seconds, self._give_up)).start()
        try:
            if facts.can_wait:
                self.turns = Turns(executable, self.launch, options.target.multiprocessors * _PROGRAMS_A_MULTIPROCESSOR)
                self.turns.run()
            else:
                in_order = facts.synchronises or facts.prints or regions.reads_own_writes
                run_grid(executable, self.launch, in_order=in_order, may_not_end=facts.may_not_end)
        finally:
            if options.launch_seconds is not None:
                alarm.cancel()
            del _Run.current
            _Run.next_segment += self.signals.segments
        flags = self.sites.raw
        masked = (site for site in facts.undefined_loads if flags[site] & SiteFlag.HAD_MASKED_LANES)
        self.session.undefined_loads.update(facts.ops[site].line for site in masked)
        if self.failures:
            raise min(self.failures, key=lambda failure: failure[0])[1]

    def _give_up(self) -> None:
        message = f"{self.kernel.name} ran for over {self.session.options.launch_seconds:g} s."
        self.failures.append((0, KernelError(Finding(kind="timeout", verdict=Verdict.ERROR, message=message))))
        self.launch.stop = 1

    def _record(self) -> None:
        session, facts = self.session, self.compiled
        session.launches += 1
        for number in facts.accesses.stores.keys() & self.tensors.keys() if session.options.checks else ():
            session.stores.setdefault(self.tensors[number].base, set()).update(facts.accesses.stores[number])
        if self.launch.programs > 1:
            session.signals.update(op.line for op in facts.accesses.signals)
        if self.kernel.digest in session.kernels:
            return
        session.kernels[self.kernel.digest] = self.kernel.line
        session.block_sizes |= facts.block_sizes
        session.thresholds |= facts.thresholds
        session.scalar_differences |= facts.scalar_differences
        if self.uses_tf32 and session.options.arithmetic == "native":
            session.tf32_dots |= facts.tf32_dots
        if session.options.checks:
            found = [(x, self.tensors[n]) for x, numbers in facts.narrow_offsets for n in numbers if n in self.tensors]
            if found:
                session.report(narrow_offset_note(found))

    def answer(self, worker: Worker, event: Event, site: int, *details: int) -> None:
        """Raises to end the launch."""
        op, program, faults = self.compiled.ops[site], worker.program, self.faults
        match event:
            case Event.OUT_OF_BOUNDS:
                raise KernelError(faults.out_of_bounds(op, program, *details))
            case Event.OUTSIDE_VIEW:
                argument, offset = self.regions.find(details[0])
                assert argument is not None
                raise KernelError(faults.outside_view(op, program, argument, [offset]))
            case Event.RACE:
                pointer, cell = details[:2]
                other = self.compiled.ops[cell % 2**CELL_SEGMENT_SHIFT >> CELL_SITE_SHIFT]
                rival = self.signals.program_of(cell >> CELL_SEGMENT_SHIFT)
                raise KernelError(faults.race(op, program, pointer, other, rival))
            case Event.ASSERTION:
                raise KernelError(faults.assertion(op, program))
            case Event.PRINT:
                print_operand(op, faults.place(program), *details[:2])
            case Event.RECORD if (recorder := self.session.options.recorder) is not None:
                words = array_at(details[0], op.operand_types[0].count) if op.operands else None
                recorder(op.attributes["point"], program, words, self.bases)
            case Event.SIGNAL:
                argument, offset = self.regions.find(details[0])
                assert argument is not None
                acquires = any(result in self.compiled.accesses.used for result in op.results)
                self.signals.meet(worker, op, argument.base + offset, acquires=acquires)
            case Event.WAIT if not self.turns.yield_turn():
                unstarted = self.launch.programs - self.launch.next_program
                raise KernelError(faults.deadlock(op, program, self.turns.resident, unstarted))


def _word(value: Any, is_float: bool) -> int:
    return struct.unpack("q", struct.pack("d", value))[0] if is_float else int(value)


def _host(worker_address: int, event: int, site: int, *details: int) -> int:
    run, worker = _Run.current, Worker.from_address(worker_address)
    try:
        with torch._C.DisableTorchFunction():
            run.answer(worker, Event(event), site, *details)
    except BaseException as error:  # Nothing can be raised through machine code.
        run.failures.append((worker.program, error))
        # Programs under way finish, so the first fault in the grid is found whatever the threads' timing.
        run.launch.next_program = run.launch.programs
        run.launch.stop |= run.compiled.may_not_end
        return 1
    return 0


_HOST = HOST_CALL(_host)
_HOST_ADDRESS = ctypes.cast(_HOST, ctypes.c_void_p).value
