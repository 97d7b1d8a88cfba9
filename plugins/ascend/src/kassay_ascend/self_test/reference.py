import numpy as np
from numpy.typing import NDArray


def compute_reference(
    x: NDArray[np.float16], mask: NDArray[np.bool_], value: NDArray[np.float16]
) -> NDArray[np.float16]:
    return np.where(np.isinf(x) | mask, value, x)
