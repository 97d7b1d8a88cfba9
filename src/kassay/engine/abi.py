"""What machine code and Python share: the records of a launch, the form of a pointer, and the calls back."""

import ctypes
from enum import IntEnum
from typing import Any

# A kernel's pointer is not an address. Its top bits number the tensor that it came from, and the rest is an offset
# into that tensor's storage, so any access can be checked against the right tensor however the pointer travelled.
REGION_SHIFT = 48
OFFSET_ORIGIN = 2**47
OVERFLOW_REGION = 0x7FFF
"""Marks a pointer made from an offset that overflowed. The offset is then the site of that op, times 2**36."""
OVERFLOW_SITE_SHIFT = 36


def tagged(region: int, offset: int) -> int:
    return (region << REGION_SHIFT) + OFFSET_ORIGIN + offset


def untagged(pointer: Any) -> tuple[Any, Any]:
    """The region and byte offset of a pointer: an integer, an array or a value in machine code."""
    return pointer >> REGION_SHIFT, (pointer & (2**REGION_SHIFT - 1)) - OFFSET_ORIGIN


def _words(names: str) -> list[tuple[str, Any]]:
    return [(name, ctypes.c_int64) for name in names.split()]


class Region(ctypes.Structure):
    """One tensor argument. Offsets and sizes are bytes within its storage. Region 0 is empty."""

    _fields_ = _words(
        "base size "
        "store_start store_stop "  # where stores may land
        "element_shift "
        "is_constant "  # nothing in this launch writes it
        "shadow "  # the float64 shadow, under the wide arithmetic
        "watched "  # whether any of the following is set
        "permitted "  # a byte an element, for a view with gaps
        "writers readers cell_shift "  # who touched each cell last
        "is_signal "  # programs synchronise through it
    )


class Launch(ctypes.Structure):
    _fields_ = _words(
        "arguments regions region_count sites grid_x grid_y grid_z programs "
        "tf32_mask asserts host first_segment stop batch "
        "wave "  # Programs start in waves of this many, each wave from its last program to its first.
        "gap1 gap2 gap3 gap4 gap5 gap6 gap7 gap8 "  # Threads write what follows: keep it off the others' cache lines.
        "next_program progress lock"
    )


class Worker(ctypes.Structure):
    """One thread. A segment is a stretch of one program between its synchronisations."""

    _fields_ = _words("launch scratch program segment known known_count gap1 gap2")


class SiteFlag(IntEnum):
    """A site is an op's place in the kernel. It has a byte of these."""

    ATOMIC = 1
    POISONED = 2
    HAD_MASKED_LANES = 4
    NEGATIVE = 8


class Event(IntEnum):
    """Why machine code calls Python, with the arguments after the site. A reply that is not 0 ends the program."""

    OUT_OF_BOUNDS = 1  # pointers, runs, length, mask
    OUTSIDE_VIEW = 2  # pointer
    RACE = 3  # pointer, the other program's cell
    ASSERTION = 4
    PRINT = 5  # operand, buffer
    SIGNAL = 6  # pointer
    WAIT = 7
    RECORD = 8  # buffer


HOST_CALL = ctypes.CFUNCTYPE(ctypes.c_int64, *[ctypes.c_int64] * 7)

# A cell of a race shadow: the segment that made the access, its site, and these flags.
CELL_SEGMENT_SHIFT = 24
CELL_SITE_SHIFT = 3
CELL_CHANGED, CELL_SHARED, CELL_ATOMIC = 1, 2, 4
