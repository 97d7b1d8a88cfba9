"""Before any verdict, make sure that the interpreter computes a known kernel with a loop and a ragged tail."""

from functools import cache

import pypto
import torch

from kassay.plugin.languages import KernelError, UsageError, untraced
from kassay_ascend.pypto.calculator import calculator_path, load_calculator
from kassay_ascend.pypto.interpreter import Launch, interpret


def _affine(x: pypto.Tensor([pypto.DYNAMIC, 8], pypto.DT_FP32), out: pypto.Tensor([], pypto.DT_FP32)):  # type: ignore[no-untyped-def,valid-type]
    pypto.set_vec_tile_shapes(4, 8)
    for start in pypto.loop(0, x.shape[0], 4):
        tile = pypto.view(x, [4, 8], [start, 0], valid_shape=[(x.shape[0] - start).min(4), 8])
        pypto.assemble(tile * 2.0 + 1.0, [start, 0], out)


@cache
def ready() -> None:
    load_calculator()
    with untraced():
        x, out = torch.arange(48.0, dtype=torch.float32).view(6, 8), torch.zeros(6, 8, dtype=torch.float32)
        try:
            interpret(Launch(pypto.frontend.jit(_affine), [x, out], {}))
            trouble = "" if torch.equal(out, x * 2 + 1) else "It gave wrong values."
        except KernelError as error:
            trouble = str(error)
    if trouble:
        raise UsageError(
            f"pypto's interpreter fails its self-check, so nothing can be judged on it. {trouble} "
            f"Delete {calculator_path()} to have it built again."
        )
