"""Loads, stores, block pointers and descriptors, against PyTorch's indexing."""

import pytest
import torch
import triton
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor

from kassay.errors import KernelError

pytestmark = pytest.mark.usefixtures("engine")
DTYPES = [torch.bool, torch.int8, torch.bfloat16, torch.float16, torch.float32, torch.int64, torch.float64]


def numbered(*shape, dtype=torch.float32):
    return (torch.arange(torch.Size(shape).numel()) % 101).reshape(shape).to(dtype)


@triton.jit
def padded_copy(source, target, length, room, BLOCK: tl.constexpr):
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(target + offsets, tl.load(source + offsets, offsets < length, other=1), offsets < room)


@pytest.mark.parametrize("dtype", DTYPES)
def test_masked_lanes_read_other_and_write_nothing(dtype):
    for length in (0, 2, 63, 64, 65, 130):
        source, target = numbered(length, dtype=dtype), torch.zeros(200, dtype=dtype)
        padded_copy[(4,)](source, target, length, 141, 64)
        assert torch.equal(target, torch.cat([source, torch.ones(141 - length), torch.zeros(59)]).to(dtype))


@triton.jit
def strided_copy(source, target, shape, source_strides, target_strides):
    rows, columns = tl.arange(0, 16)[:, None], tl.arange(0, 32)[None, :]
    inside = (rows < shape[0]) & (columns < shape[1])
    values = tl.load(source + rows * source_strides[0] + columns * source_strides[1], inside)
    tl.store(target + rows * target_strides[0] + columns * target_strides[1], values, inside)


@pytest.mark.parametrize(
    "view",
    [lambda x: x[:13, :27], lambda x: x.T[:13, :27], lambda x: x[3:29:2, 5:59:2], lambda x: x[7, :27].expand(13, 27)],
)
def test_strided_views(view):
    source = view(numbered(64, 64))
    for target in (torch.zeros(13, 27), torch.zeros(27, 13).T):
        strided_copy[(1,)](source, target, tuple(source.shape), source.stride(), target.stride())
        assert torch.equal(target, source)


@triton.jit
def permute(source, indices, gathered, scattered, reversed):
    offsets = tl.arange(0, 64)
    places = tl.load(indices + offsets)
    tl.store(gathered + offsets, tl.load(source + places, places % 5 != 0, other=-offsets))
    tl.store(scattered + places, tl.load(source + offsets))
    tl.store(reversed + offsets, tl.load(source + 63 - offsets))


@pytest.mark.parametrize(("dtype", "index"), [(torch.int8, torch.int32), (torch.float32, torch.int64)])
def test_gathers_and_scatters(dtype, index):
    source, indices = numbered(64, dtype=dtype), torch.randperm(64, generator=torch.Generator().manual_seed(0))
    gathered, scattered, reversed = (torch.zeros_like(source) for _ in range(3))
    permute[(1,)](source, indices.to(index), gathered, scattered, reversed)
    assert torch.equal(gathered, torch.where(indices % 5 != 0, source[indices], -source))
    assert torch.equal(scattered[indices], source)
    assert torch.equal(reversed, source.flip(0))


def test_a_load_sees_memory_as_it_was_at_the_load():
    @triton.jit
    def swap(a, b):
        offsets = tl.arange(0, 128)
        first, second = tl.load(a + offsets), tl.load(b + offsets)
        tl.store(a + 127 - offsets, second)
        tl.store(b + offsets, first)

    a, b = numbered(128), -numbered(128)
    swap[(1,)](a, b)
    assert torch.equal(a, -numbered(128).flip(0))
    assert torch.equal(b, numbered(128))


def test_pointers_can_be_chosen_cast_and_loaded():
    @triton.jit
    def read(a, b, table, chosen, as_bytes, indirect):
        offsets = tl.arange(0, 16)
        tl.store(chosen + offsets, tl.load(tl.where(offsets % 2 == 0, a + offsets, b + offsets)))
        tl.store(as_bytes + offsets, tl.load(a.to(tl.pointer_type(tl.uint8)) + offsets))
        tl.store(indirect + offsets, tl.load(tl.load(table).to(tl.pointer_type(tl.float32)) + offsets))

    a, b, unpassed = numbered(16), -numbered(16), numbered(16) * 3
    chosen, as_bytes, indirect = torch.zeros(16), torch.zeros(16, dtype=torch.uint8), torch.zeros(16)
    read[(1,)](a, b, torch.tensor([unpassed.data_ptr()]), chosen, as_bytes, indirect)
    assert torch.equal(chosen, torch.where(a % 2 == 0, a, b))
    assert torch.equal(as_bytes, a.view(torch.uint8)[:16])
    assert torch.equal(indirect, unpassed)


def test_a_load_out_of_bounds_faults_only_if_its_value_is_used():
    @triton.jit
    def overrun(source, target, count, USED: tl.constexpr):
        total = 0.0
        for step in range(count):
            total += tl.load(source + step)
        tl.store(target, total if USED else 5.0)

    target = torch.zeros(1)
    overrun[(1,)](numbered(4), target, 5, False)
    assert target.item() == 5
    with pytest.raises(KernelError, match="source"):
        overrun[(1,)](numbered(4), target, 5, True)


@pytest.mark.skipif(triton.__version__.startswith("3.9"), reason="Triton 3.9 has no block pointers")
@pytest.mark.filterwarnings("ignore:tl.make_block_ptr is deprecated")
def test_block_pointers_pad_and_clip():
    @triton.jit
    def add_column_blocks(source, target, rows, columns):
        block = tl.make_block_ptr(source, (rows, columns), (columns, 1), (0, 0), (16, 8), (1, 0))
        total = tl.zeros((16, 8), tl.float32)
        for _ in range(0, columns, 8):
            total += tl.load(block, boundary_check=(0, 1), padding_option="zero")
            block = tl.advance(block, (0, 8))
        tl.store(tl.make_block_ptr(target, (rows, 8), (8, 1), (0, 0), (16, 8), (1, 0)), total, boundary_check=(0,))

    source, target = numbered(11, 21), torch.zeros(11, 8)
    add_column_blocks[(1,)](source, target, 11, 21)
    assert torch.equal(target, torch.nn.functional.pad(source, (0, 3)).reshape(11, 3, 8).sum(1))


@triton.jit
def load_tile(descriptor, row):
    return descriptor.load([row, 16])


@pytest.mark.parametrize("through_a_call", [False, True])
def test_descriptors_pad_and_clip(through_a_call):
    @triton.jit
    def crop(source, target, rows, THROUGH_A_CALL: tl.constexpr):
        row = tl.program_id(0) * 8
        made = tl.make_tensor_descriptor(target, [rows, 16], [16, 1], [8, 16])
        made.store([row, 0], load_tile(source, row) if THROUGH_A_CALL else source.load([row, 16]))

    source, target = numbered(13, 24), torch.ones(13, 16)
    crop[(2,)](TensorDescriptor.from_tensor(source, [8, 16]), target, 13, through_a_call)
    assert torch.equal(target, torch.nn.functional.pad(source[:, 16:], (0, 8)))


def test_descriptors_pad_with_nan_and_add_atomically():
    @triton.jit
    def accumulate(source, target):
        target.atomic_add([0], source.load([0]))

    source, target = numbered(12), torch.ones(16)
    accumulate[(3,)](TensorDescriptor(source, [12], [1], [16], "nan"), TensorDescriptor.from_tensor(target, [16]))
    assert torch.equal(target[:12], 1 + 3 * source)
    assert target[12:].isnan().all()
