"""Ascend on the CPU engine. Every command loads this file, so the rest is imported when it is needed."""

from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

from kassay.plugin.guests import Guest, Target
from kassay_ascend.chips import CHIPS


class Ascend(Guest):
    targets = CHIPS
    distribution = "triton-ascend"
    # Its front end adds other=0 itself, so a load is left with none only by care_padding=False.
    zeroes_masked_lanes = False

    def owns_triton(self, folder: Path) -> bool:
        return (folder / "backends" / "ascend").is_dir()

    def front_end(self) -> Any:
        from kassay_ascend.triton_frontend import TritonAscend

        return TritonAscend()

    def host(self, target: Target) -> AbstractContextManager[object]:
        from kassay_ascend.host import pretending

        return pretending(target)
