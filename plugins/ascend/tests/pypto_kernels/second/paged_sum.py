"""Sums over pages: bounds and offsets that come from tensors, a kernel that a function builds, a golden with a loop."""

import pypto
import torch

from operator_api import InputBundle, OperatorCase

DTYPE = torch.float32
PAGE, WIDTH = 8, 32


def make_cases(runtime):
    return [OperatorCase((), {"BATCH": 3})]


def input_factory(case, runtime):
    table = torch.tensor([[4, 1], [0, 5], [2, 3]], dtype=torch.int32, device=runtime.device)
    lengths = torch.tensor([11, 16, 3], dtype=torch.int32, device=runtime.device)
    return InputBundle((torch.randn(6, PAGE, WIDTH, device=runtime.device), table, lengths), {})


def golden(cache, table, lengths):
    sums = [cache[pages.long()].flatten(0, 1)[: int(n)].sum(0) for pages, n in zip(table, lengths, strict=True)]
    return torch.stack(sums) * 0.5


def build(pages):
    @pypto.frontend.jit(runtime_options={"run_mode": pypto.RunMode.NPU})
    def pool(
        cache: pypto.Tensor([], pypto.DT_FP32),
        table: pypto.Tensor([], pypto.DT_INT32),
        lengths: pypto.Tensor([pypto.DYNAMIC], pypto.DT_INT32),
        out: pypto.Tensor([pypto.DYNAMIC, WIDTH], pypto.DT_FP32),
    ):
        pypto.set_vec_tile_shapes(PAGE, WIDTH)
        flat = pypto.reshape(cache, [pages * PAGE, WIDTH], inplace=True)
        for b in pypto.loop(lengths.shape[0]):
            length = lengths[b]
            run = pypto.tensor([1, WIDTH], pypto.DT_FP32, "run")
            for p in pypto.loop((length + PAGE - 1) // PAGE, unroll_list=[2, 1]):
                at = table[b, p] * PAGE
                rows = pypto.view(flat, [PAGE, WIDTH], [at, 0], valid_shape=[(length - p * PAGE).min(PAGE), WIDTH])
                part = pypto.sum(rows, 0, True)
                if pypto.is_loop_begin(p):
                    run[:] = part
                else:
                    run[:] = pypto.add(run, part)
                if pypto.is_loop_end(p):
                    pypto.assemble(run * 0.5, [b, 0], out)

    return pool


def custom_op(cache, table, lengths):
    out = cache.new_empty((len(lengths), WIDTH))
    build(len(cache))(cache, table, lengths, out)
    return out
