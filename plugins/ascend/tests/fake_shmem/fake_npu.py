"""The device `npu` with its cards taken out, so that its own handling of SHMEM runs on the host."""

import torch

from kassay.plugin.devices import Platform
from kassay_ascend.device import Npu


class FakeNpu(Npu):
    torch_device = torch.device("cpu")
    collectives = "gloo"

    @classmethod
    def is_available(cls):
        return True

    def take(self, seat):
        pass

    def platform(self):
        return Platform(executed_on="mock", device="fake_npu")

    def free_bytes(self):
        return 2**32

    def synchronize(self):
        pass
