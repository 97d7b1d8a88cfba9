import torch

from kassay.judge.arguments import Snapshot, identical
from operator_api import InputBundle


def test_a_copy_keeps_views_and_aliases_and_shares_no_memory():
    base = torch.arange(24.0).reshape(4, 6)
    copy = Snapshot(InputBundle((base, [base.T[1:]]), {"same": base, "scale": 2})).copy()
    whole, (view,) = copy.args
    assert (view.stride(), view.storage_offset(), copy.kwargs["scale"]) == ((1, 6), 1, 2)
    assert copy.kwargs["same"] is whole
    whole[0, 1] = -1
    assert (view[0, 0], base[0, 1]) == (-1, 1)


def test_a_change_is_seen_bit_for_bit():
    snapshot = Snapshot(InputBundle((torch.tensor([float("nan"), 0.0]), torch.zeros(2, dtype=torch.float8_e4m3fn))))
    copy = snapshot.copy()
    assert not snapshot.differences(copy)
    copy.args[0][1] = -0.0
    assert list(snapshot.differences(copy)) == [(0, "")]


def test_values_can_be_written_into_the_same_buffers():
    old, new = (Snapshot(InputBundle((torch.full((3,), value).expand(2, 3),))) for value in (1j, 2j))
    live = old.copy()
    address = live.args[0].data_ptr()
    assert new.fits(old)
    new.write_to(live)
    assert (live.args[0].data_ptr(), live.args[0].tolist()) == (address, [[2j] * 3] * 2)


def test_inputs_with_other_scalars_do_not_fit():
    first, second = (Snapshot(InputBundle((torch.ones(2), length))) for length in (3, 4))
    assert not first.fits(second)


def test_nests_are_identical_only_if_all_their_leaves_are():
    assert identical({"a": torch.ones(2), "n": 1}, {"a": torch.ones(2), "n": 1})
    assert not identical({"a": torch.ones(2), "n": 1}, {"a": torch.ones(2), "n": 2})
    assert not identical(torch.ones(2), torch.ones(1, 2))
