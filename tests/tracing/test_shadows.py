import gc
import weakref

import pytest
import torch

from kassay.tracing.shadows import shadow_storage
from kassay.tracing.wide import wide, wide_values

THIRD = 1 / 3


def thirds(count=6, dtype=torch.bfloat16):
    with wide():
        return torch.full((count,), THIRD, dtype=dtype)


@pytest.mark.parametrize("dtype", [torch.float8_e4m3fn, torch.float16, torch.bfloat16, torch.float32, torch.float64])
def test_a_shadow_starts_as_the_whole_storage(dtype):
    base = torch.arange(12.0).to(dtype)
    flat = shadow_storage(base.view(3, 4)[1:, ::2])
    assert flat.dtype is torch.float64
    assert flat.tolist() == list(range(12))


def test_what_is_written_to_both_sides_is_seen_by_torch_code():
    x = torch.zeros(4, dtype=torch.float16)
    shadow_storage(x).numpy()[2] = THIRD
    x.numpy()[2] = THIRD
    with wide():
        assert (x * 3).sum().item() == 1.0


def test_the_shadow_is_the_same_memory_inside_and_outside_the_mode():
    x = thirds()
    with wide():
        inside = shadow_storage(x[2:])
    assert inside.data_ptr() == shadow_storage(x).data_ptr()


def test_a_write_outside_the_mode_replaces_only_the_elements_that_it_changed():
    x = thirds(3)
    x[1] = 5
    assert wide_values(x).tolist() == [THIRD, 5, THIRD]


def test_a_write_through_an_integer_view_is_seen():
    x = thirds(2, torch.float32)
    with wide():
        x.view(torch.int32)[0] = 0x40000000
    assert wide_values(x).tolist() == [2, THIRD]


def test_a_value_that_overflows_its_dtype_survives_in_the_shadow():
    with wide():
        x = torch.full((1,), 300.0, dtype=torch.float16).square()
        assert x.sqrt().item() == 300
    assert x.isinf().all()


def test_a_storage_that_grows_keeps_its_shadow():
    x = thirds(2)
    x.resize_(50)[2:] = 1
    assert wide_values(x).tolist() == [THIRD] * 2 + [1] * 48


def test_a_shadow_dies_with_its_storage():
    x = thirds()
    memory = weakref.ref(shadow_storage(x).untyped_storage())
    assert memory() is not None
    del x
    gc.collect()
    assert memory() is None
