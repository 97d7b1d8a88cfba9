"""Payloads in NumPy arrays."""

import numpy as np

from kassay.numerics.fpsan.algebra import Algebra, Word


class ArrayAlgebra(Algebra):
    """A word is an unsigned array. It has at least one dimension, since NumPy's scalars do not wrap quietly."""

    def width(self, word: Word) -> int:
        return 8 * word.itemsize

    def resize(self, word: Word, bits: int) -> Word:
        return unsigned(signed(word).astype(f"i{bits // 8}", copy=False))

    def smaller(self, first: Word, second: Word) -> Word:
        return unsigned(np.minimum(signed(first), signed(second)))

    def larger(self, first: Word, second: Word) -> Word:
        return unsigned(np.maximum(signed(first), signed(second)))

    def remainder(self, dividend: Word, divisor: Word) -> Word:
        return unsigned(np.fmod(signed(dividend), np.abs(signed(divisor))))


def signed(word: Word) -> Word:
    return word.view(f"i{word.itemsize}")


def unsigned(word: Word) -> Word:
    return word.view(f"u{word.itemsize}")
