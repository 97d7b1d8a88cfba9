import numpy as np


def compute_reference(x, mask, value):
    return np.where(np.isinf(x) | mask, value, x)
