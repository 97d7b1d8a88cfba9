"""Philox, against its published known answers and the moments of its distributions."""

import numpy as np
import pytest
import torch
import triton
import triton.language as tl

# The counter, the key and the result of Philox4x32-10, from Random123's known-answer tests.
KNOWN_ANSWERS = [
    ([0, 0, 0, 0], 0, [0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8]),
    ([0xFFFFFFFF] * 4, 2**64 - 1, [0x408F276D, 0x41C83B0E, 0xA20BC7C6, 0x6D5451FD]),
    (
        [0x243F6A88, 0x85A308D3, 0x13198A2E, 0x03707344],
        0x299F31D0_A4093822,
        [0xD16CFE09, 0x94FDCCEB, 0x5001E420, 0x24126EA1],
    ),
]


@pytest.mark.parametrize(("counter", "key", "result"), KNOWN_ANSWERS)
def test_philox_gives_the_known_answers(expect, counter, key, result):
    counters = {name: np.full(16, word, np.uint32) for name, word in zip("abcd", counter, strict=True)}
    expected = {name: np.full(16, word, np.uint32) for name, word in zip("wxyz", result, strict=True)}
    expect(expected, statements=["w, x, y, z = tl.philox(key, a, b, c, d)"], key=np.array(key, np.uint64), **counters)


def test_uniform_and_normal_numbers_have_their_moments(engine):
    @triton.jit
    def draw(uniform, normal, seed):
        offsets = tl.program_id(0) * 1024 + tl.arange(0, 1024)
        tl.store(uniform + offsets, tl.rand(seed, offsets))
        tl.store(normal + offsets, tl.randn(seed, offsets))

    uniform, normal = torch.zeros(2**16), torch.zeros(2**16)
    draw[(64,)](uniform, normal, 42)
    assert 0 <= uniform.min() < uniform.max() < 1
    moments = [float(moment) for each in (uniform, normal) for moment in (each.mean(), each.std())]
    assert moments == pytest.approx([0.5, 12**-0.5, 0, 1], abs=0.015)
