import pytest

from kassay.errors import UsageError
from kassay.judge.cases import Case
from kassay.judge.dimensions import Dimensions


def dimensions(make, *sizes):
    cases = [Case(*make(*each)) for each in sizes]
    return Dimensions.of(cases[0], cases)


def test_tied_axes_and_their_label_move_together():
    matmul = dimensions(lambda m, n, k: (((m, k), (k, n)), {"M": m, "N": n, "K": k}), (32, 32, 64), (47, 16, 48))
    assert matmul.resized({"K": 5, "N": 1}) == Case(((32, 5), (5, 1)), {"M": 32, "N": 1, "K": 5})


def test_sizes_that_were_always_equal_stay_equal():
    square = dimensions(lambda n: (((n, n), (n, n)), {"M": n, "N": n}), (64,))
    assert square.resized({"N": 3}) == Case(((3, 3), (3, 3)), {"M": 3, "N": 3})


def test_derived_axes_follow():
    def make(b, t, d):
        return ((b * t, 2 * d), (b + 1,), (t, d // 2)), {"B": b, "T": t, "D": d}

    packed = dimensions(make, (3, 10, 16), (5, 7, 64))
    assert packed.resized({"B": 4, "T": 9, "D": 6}) == Case(*make(4, 9, 6))
    assert packed.free["D"].step == 2


def test_constant_axes_with_no_label_and_broadcast_axes_are_left_alone():
    points = dimensions(lambda n: (((n, 3), (1, 500)), {"N": n, "TOP": 2, "MODE": "mean"}), (12,), (30,))
    assert list(points.free) == ["N"]
    with pytest.raises(UsageError, match="These can: N"):
        points.resized({"TOP": 1})


def test_a_size_is_not_taken_below_a_label_that_it_always_covered():
    used = dimensions(lambda rows, used: (((rows,),), {"ROWS": rows, "USED": used}), (48, 40), (64, 57))
    assert used.free["ROWS"].least == 40


def test_labels_vary_when_there_are_no_shapes_and_axes_when_there_are_no_labels():
    assert dimensions(lambda n: ((), {"N": n}), (10,)).resized({"N": 1}).labels == {"N": 1}
    assert dimensions(lambda n: (((n, 7),), {}), (10,)).resized({"input0.1": 2}).shapes == ((10, 2),)
