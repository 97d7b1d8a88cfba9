from importlib.metadata import entry_points

import pytest

from kassay.workflows.doctor.stages import try_backend
from kassay_ascend import cann

pytestmark = [pytest.mark.hardware, pytest.mark.skipif(not cann.has_driver(), reason="it needs an Ascend NPU")]


def test_the_self_test_passes_on_the_chip(case_server, tmp_path):
    found = try_backend(entry_points(group="kassay.backends")["ascendc_real_device"], tmp_path, case_server)
    assert (found.status, found.words.startswith("(hardware)")) == ("passed", True), found.words
