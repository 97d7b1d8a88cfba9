import sys
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import MagicMock

import pytest

from kassay.devices.base import open_device
from kassay.plugin.devices import ProfilerFailed, Seat, UsageError
from kassay.targets import DEFAULT_TARGET
from kassay_ascend import cann, device

pytestmark = pytest.mark.host


@pytest.fixture
def npu(monkeypatch):
    """A mock of torch.npu, with two cards."""
    npu = MagicMock(**{"device_count.return_value": 2, "Event.return_value.elapsed_time.return_value": 0.25})
    monkeypatch.setattr(device, "torch", SimpleNamespace(get_device_module={"npu": npu}.get, device=lambda *each: each))
    monkeypatch.setitem(sys.modules, "torch_npu", SimpleNamespace(__version__="2.13.0"))
    monkeypatch.setattr(cann, "has_driver", lambda: False)
    monkeypatch.delenv("ASCEND_RT_VISIBLE_DEVICES", raising=False)
    return npu


def test_with_no_cann_there_is_no_npu(monkeypatch):
    monkeypatch.delenv("ASCEND_HOME_PATH", raising=False)
    monkeypatch.delitem(sys.modules, "torch_npu", raising=False)
    assert not device.Npu.is_available()


def test_each_rank_takes_its_card_and_a_mock_says_so(npu):
    card = open_device("npu", DEFAULT_TARGET)
    card.take(Seat(local_rank=1, local_size=2))
    npu.set_device.assert_called_once_with(("npu", 1))
    assert (card.collectives, card.platform().executed_on) == ("hccl", "mock")


@pytest.mark.parametrize(("listed", "words"), [("0, 1", "digits and commas"), ("3", "lists 1"), ("0,1,2", "sees 2")])
def test_too_few_visible_cards_are_refused(npu, monkeypatch, listed, words):
    monkeypatch.setenv("ASCEND_RT_VISIBLE_DEVICES", listed)
    with pytest.raises(UsageError, match=words):
        device.Npu(DEFAULT_TARGET).take(Seat(local_size=3))


def test_events_are_in_microseconds_and_the_device_is_awaited(npu):
    result, lap = device.NpuClock().time(lambda: 7)
    assert (result, lap.event_us, npu.synchronize.call_count) == (7, 250, 1)


def test_kernel_time_comes_from_the_export_or_not_at_all(npu, monkeypatch):
    rows = ["Name,Accelerator Core,Start Time(us),Duration(us)", "a,AI_CORE,10,5", "b,AI_CPU,12,4"]

    def profile(activities, on_trace_ready):
        export = Path(on_trace_ready, "kernel_details.csv")
        return SimpleNamespace(start=int, stop=lambda: export.write_text("\n".join(rows)))

    monkeypatch.setitem(sys.modules, "torch_npu.profiler", MagicMock(profile=profile, tensorboard_trace_handler=str))
    lap = device.NpuClock().profile(int)[1]
    assert (lap.kernel_us, lap.kernels) == (6, 2)
    del rows[1:]
    with pytest.raises(ProfilerFailed, match="no task"):
        device.NpuClock().profile(int)
