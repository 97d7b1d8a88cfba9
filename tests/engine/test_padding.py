"""Tiles whose sizes are no powers of two. Only a vendor's Triton makes them, so the IR is written out here."""

import pytest
import torch
from triton.compiler.errors import CompilationError

from kassay.engine.building import Builder
from kassay.engine.ir import Block, Kernel, Pointer, Type, Value
from kassay.engine.padding import padded
from kassay.engine.runtime.launch import launch
from kassay.errors import KernelError
from kassay.numerics.formats import FLOAT32
from kassay.results import SourceLine


class ColumnProducts(Builder):
    """Reads `rows * columns` floats as a matrix, and adds the product of each column to the start of them."""

    def __init__(self, rows, columns):
        super().__init__(
            Kernel("kernel", SourceLine("op.py", 1), Block([Value(Type(Pointer(FLOAT32)))], [], []), ""), {}
        )
        self.shape = rows, columns

    def enter(self, block, owner):
        def pointers(count):
            bases = self.spread(self.copies[block.arguments[0]], (count,))
            return self.emit("tt.addptr", [bases, self.count_to(count)], bases.type)

        (rows, columns), pair = self.shape, [Value(Type(FLOAT32)), Value(Type(FLOAT32))]
        flat = self.emit("tt.load", [pointers(rows * columns)], Type(FLOAT32, (rows * columns,)))
        times = self.block(pair, lambda a, b: [self.apply("arith.mulf", a, b)])
        products = self.emit("tt.reduce", [self.reshaped(flat, self.shape)], Type(FLOAT32, (columns,)), times, axis=0)
        self.emit("tt.atomic_rmw", [pointers(columns), products], products.type, atomic_rmw_op=5)


@pytest.mark.parametrize("shape", [(3, 5), (4, 6), (7, 32), (1, 3), (33, 1)])
def test_padding_reaches_no_result_and_no_memory(engine, shape):
    x = torch.linspace(0.5, 1.5, shape[0] * shape[1]).reshape(shape)
    wanted, kernel = torch.cat((x[:1] + x.prod(0), x[1:])), ColumnProducts(*shape).build()
    launch(kernel, (1, 1, 1), [x], engine, debug=False)
    torch.testing.assert_close(x, wanted)
    with pytest.raises(KernelError) as caught:
        launch(kernel, (1, 1, 1), [torch.ones(x.numel() - 1)], engine, debug=False)
    assert caught.value.finding.kind == "out-of-bounds"


def test_powers_of_two_are_left_alone():
    assert padded(kernel := ColumnProducts(4, 8).build()) is kernel


def test_triton_itself_still_refuses_other_sizes(engine, load_source):
    module = load_source("""
        @triton.jit
        def kernel(x):
            tl.store(x + tl.arange(0, 48), 1.0)
        """)
    with pytest.raises(CompilationError, match="power of 2"):
        module.kernel[(1,)](torch.zeros(48))
