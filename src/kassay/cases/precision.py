"""The statistics of a report's `precision`."""

import math
from collections.abc import Sequence
from typing import Any

import numpy

from kassay.cases.tensors import Array, TensorFile, is_float

_COUNTS = ("element_count", "mismatch_count", "nan_mismatch_count", "inf_mismatch_count")
_ERRORS = ("max_abs_error", "max_rel_error")


def precision_figures(
    outputs: Sequence[TensorFile], goldens: Sequence[TensorFile], atol: float, rtol: float
) -> dict[str, Any]:
    each = [
        {"tensor_index": index, **_figures(output.read().ravel(), golden.read().ravel(), atol, rtol)}
        for index, (output, golden) in enumerate(zip(outputs, goldens, strict=True))
    ]
    wrong = [tensor for tensor in each if not tensor["passed"]]
    return {
        "passed": not wrong,
        "tensor_count": len(each),
        **{name: sum(tensor[name] for tensor in each) for name in _COUNTS},
        **{name: max((tensor[name] for tensor in each), key=float) for name in _ERRORS},
        "first_mismatch": {**wrong[0]["first_mismatch"], "tensor_index": wrong[0]["tensor_index"]} if wrong else None,
        "atol": atol,
        "rtol": rtol,
        "outputs": each,
    }


def _figures(actual: Array, expected: Array, atol: float, rtol: float) -> dict[str, Any]:
    """Errors are taken where both sides are finite, and the relative one where the golden is not 0."""
    with numpy.errstate(all="ignore"):
        given, wanted = actual.astype(numpy.float64), expected.astype(numpy.float64)
        if is_float(actual.dtype.name):
            actual, expected = given, wanted
            wrong = ~numpy.isclose(given, wanted, rtol=rtol, atol=atol, equal_nan=True)
            errors = numpy.where(numpy.isfinite(given) & numpy.isfinite(wanted), numpy.abs(given - wanted), 0.0)
        else:  # float64 cannot tell large integers apart.
            actual, expected = (each.view(numpy.uint8) if each.dtype == bool else each for each in (actual, expected))
            wrong = actual != expected
            high, low = numpy.maximum(actual, expected), numpy.minimum(actual, expected)
            errors = (high.astype(numpy.uint64) - low.astype(numpy.uint64)).astype(numpy.float64)
        relative = numpy.where((errors > 0) & (wanted != 0), errors / numpy.abs(wanted), 0.0)
    first = int(wrong.argmax())
    mismatch = {"linear_index": first, "actual": _plain(actual[first]), "expected": _plain(expected[first])}
    return {
        "passed": not wrong.any(),
        "element_count": wrong.size,
        "mismatch_count": int(wrong.sum()),
        "nan_mismatch_count": int((numpy.isnan(given) != numpy.isnan(wanted)).sum()),
        "inf_mismatch_count": int((wrong & (numpy.isinf(given) | numpy.isinf(wanted))).sum()),
        "max_abs_error": _plain(errors.max()),
        "max_rel_error": _plain(relative.max()),
        "first_mismatch": mismatch if wrong.any() else None,
    }


def _plain(number: Any) -> int | float | str:
    """JSON has no NaN and no infinity."""
    value = number.item()
    return value if math.isfinite(value) else str(value)
