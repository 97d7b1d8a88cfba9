import numpy as np
import pytest

from kassay.judge.pattern import pattern


def words(shape, spoil):
    expected = np.random.default_rng(0).standard_normal(shape)
    given = expected.copy()
    spoil(given)
    return pattern(given != expected, given, expected, 1e-7)


def at(index, change=lambda values: np.exp(values) + 3):
    return lambda given: given.__setitem__(index, change(given[index]))


@pytest.mark.parametrize(
    ("shape", "spoil", "expected"),
    [
        ((5, 100), at(np.s_[:, 96:]), "only in the last tile (columns 96-99)"),
        ((2, 4, 9, 8), at(np.s_[:, 2]), "only in one head of axis 1 (2 of 4)"),
        ((100, 8), at(np.s_[16:]), "only in the rows after the first block (16-99)"),
        ((100,), at(np.s_[99]), "only in the last element (99 of 100)"),
        ((4, 64), at(np.s_[:, 1::2]), "only in one column in 2, from 1"),
        ((5, 9), at(..., lambda values: values * 1.005), "a constant factor: the op gives 1.005 times"),
        ((5, 9), at(..., lambda values: values + 0.25), "a constant offset of 0.25"),
        ((5, 9), at(np.s_[3], np.zeros_like), "all zero, as if never written"),
        ((8, 8), at(..., lambda values: values.T.copy()), "the right values in the wrong places"),
        ((5, 9), at(..., lambda values: values * np.arange(2, 7)[:, None]), "times a factor of its own"),
    ],
)
def test_the_shape_of_an_error_is_put_in_words(shape, spoil, expected):
    assert expected in words(shape, spoil)


@pytest.mark.parametrize("spoil", [at(...), at(([3, 17, 40], [5, 60, 21]))], ids=["everywhere", "scattered"])
def test_an_error_with_no_shape_gets_no_words(spoil):
    assert words((50, 70), spoil) == ""
