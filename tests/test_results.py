import pickle

import pytest

from kassay.errors import KernelError
from kassay.results import Finding, SourceLine, Verdict


@pytest.mark.parametrize(
    ("verdict", "lenient", "strict"),
    [("passed", 0, 0), ("fragile", 0, 5), ("unchecked", 3, 3), ("error", 4, 4), ("wrong", 5, 5), ("unsafe", 5, 5)],
)
def test_each_verdict_has_its_exit_code(verdict, lenient, strict):
    assert (Verdict(verdict).exit_code(), Verdict(verdict).exit_code(strict=True)) == (lenient, strict)


def test_a_kernel_error_survives_pickling():
    finding = Finding(kind="race", verdict=Verdict.UNSAFE, message="two writers", suspects=(SourceLine("op.py", 3),))
    error = pickle.loads(pickle.dumps(KernelError(finding)))
    assert (error.finding, str(error)) == (finding, "two writers")
