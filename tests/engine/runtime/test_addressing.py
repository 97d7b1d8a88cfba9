"""The engine moves whole rows where it infers that addresses are adjacent. No pattern may fool that inference."""

import importlib.util
import random

import numpy as np
import pytest
import torch

SOURCE = """
import triton
import triton.language as tl

@triton.jit
def kernel(x, y, a, b, c):
    i = tl.arange(0, {rows})[:, None] + tl.zeros(({rows}, {columns}), tl.int32)
    j = tl.arange(0, {columns})[None, :]
    pointers = x + 40000 + ({offset}) + 0 * i
    total = tl.zeros(({rows}, {columns}), tl.int32)
    for _ in range(2):
        total += tl.load(pointers, mask={mask}, other=-1)
        pointers += {advance}
    tl.store(y + i * {columns} + j, total)
"""


def term(generator, index):
    stride = generator.choice(["1", "1", "1", "2", "-1", "a", "b", "16", "32"])
    forms = ["{}", "{}", "({} + c)", "(({} + c) % (a + 9))", "({} % 8)", "({} // 4)", "tl.minimum({}, c)", "({} ^ 1)"]
    return f"{generator.choice(forms).format(index)} * {stride}"


class Numpy:
    minimum = staticmethod(np.minimum)


@pytest.mark.parametrize("seed", range(30))
def test_a_load_reads_exactly_the_elements_that_its_offsets_name(session, tmp_path, seed):
    generator = random.Random(seed)
    parts = {
        "rows": generator.choice([1, 2, 16, 32]),
        "columns": generator.choice([1, 4, 16, 64]),
        "offset": " + ".join(term(generator, index) for index in ["i", "j", *generator.sample("ij", seed % 2)]),
        "mask": generator.choice(["j < c", "i + j > c", "(i < c) & (j % 3 != 1)", "i >= 0"]),
        "advance": generator.choice(["a", "3", "j"]),
    }
    path = tmp_path / "generated.py"
    path.write_text(SOURCE.format(**parts))
    specification = importlib.util.spec_from_file_location("generated", path)
    specification.loader.exec_module(module := importlib.util.module_from_spec(specification))
    x = torch.arange(80000, dtype=torch.int32)
    i, j = np.indices((parts["rows"], parts["columns"]))
    for a, b, c in [(1, 2, 5), (2, -1, 0), (7, 0, 15), (55, 64, 40), (3, 2, 9)]:
        y = torch.empty(i.shape, dtype=torch.int32)
        module.kernel[(1,)](x, y, a, b, c)
        names = {"i": i, "j": j, "a": a, "b": b, "c": c, "tl": Numpy}
        offset, mask, advance = (eval(parts[name], names) for name in ("offset", "mask", "advance"))
        assert np.array_equal(y.numpy(), np.where(mask, 2 * (40000 + offset) + advance, -2)), (parts, a, b, c)
