import numpy as np
import pytest

from kassay.judge.heat import heat_map


def marked(heat, letters="ABCDEF!"):
    return {(y, x) for y, row in enumerate(heat.cells) for x, letter in enumerate(row) if letter in letters}


@pytest.mark.parametrize("shape", [(2,), (1_000_003,), (2049, 1025), (3, 5, 70, 129), (100_000, 3), (1, 300, 1)])
@pytest.mark.parametrize("where", [0.0, 0.37, 1.0])
def test_one_wrong_element_keeps_its_cell_among_larger_allowed_errors(shape, where):
    errors, wrong = np.ones(shape), np.zeros(shape, dtype=bool)
    flat = round(where * (errors.size - 1))
    errors.flat[flat], wrong.flat[flat] = 0.25, True
    heat = heat_map("y", errors, wrong, "absolute")
    row, column = divmod(flat, [size for size in shape if size > 1][-1])
    assert marked(heat) == {(row // heat.pool[0], column // heat.pool[1])}
    assert (heat.worst, heat.wrong_range, heat.wrong_elements) == (np.unravel_index(flat, shape), (0.25, 0.25), 1)
    assert len(heat.cells) <= 64
    assert len(heat.cells[0]) <= 128


def test_letters_rise_with_the_error_and_a_nan_has_its_own():
    errors = np.array([0, 1e-3, 1e-2, 1, 30, 1000, np.nan, np.inf])
    heat = heat_map("y", errors, np.arange(8) > 2, "absolute")
    assert (heat.cells, heat.allowed_range, heat.wrong_range) == ((".afACF!!",), (1e-3, 1e-2), (1, 1000))


def test_a_single_number_has_no_map():
    assert heat_map("y", np.ones(()), np.ones((), dtype=bool), "absolute") is None
