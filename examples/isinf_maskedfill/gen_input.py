import numpy as np


def generate_inputs(shape, seed=0):
    """Values with infinities of both signs and a few NaNs, a mask, and one fill value in every element."""
    random = np.random.default_rng(seed)
    x = random.standard_normal(shape).astype(np.float16)
    kind = random.random(shape)
    x[kind < 0.05], x[kind > 0.95], x[abs(kind - 0.5) < 0.005] = -np.inf, np.inf, np.nan
    return x, random.random(shape) < 0.25, np.full(shape, -7.5, np.float16)
