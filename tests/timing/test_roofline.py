import pytest

from kassay.targets import TARGETS
from kassay.timing.figures import Work
from kassay.timing.roofline import floor

A100 = TARGETS["sm_80"]


@pytest.mark.parametrize(
    ("work", "least_bytes", "bound"),
    [
        (Work(), 2039e9, "memory"),
        (Work(vector_operations=19.5e12), 1e9, "compute"),
        (Work(matrix_operations={"bfloat16": 312e12}), 1e9, "compute"),
        (Work(matrix_operations={"tf32": 78e12, "int8": 312e12}), 1e9, "compute"),
        (Work(matrix_operations={"float32": 19.5e12}), 1e9, "compute"),
    ],
)
def test_what_the_data_sheet_gives_for_a_second_takes_a_second(work, least_bytes, bound):
    found = floor(work, least_bytes, A100)
    assert (found.microseconds, found.bound, found.device) == (pytest.approx(1e6, rel=0.002), bound, A100.product)


@pytest.mark.parametrize("name", TARGETS)
def test_every_target_has_a_roofline(name):
    assert floor(Work(vector_operations=1), 1, TARGETS[name]).microseconds > 0
