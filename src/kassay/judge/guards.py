"""Guard bands round tensors, for devices whose accesses cannot be watched."""

from typing import Any

import torch
from torch import Tensor

from kassay.frames import calling_lines
from kassay.judge.arguments import View, allocate, is_plain
from kassay.results import Finding, SourceLine, Verdict
from kassay.tracing.modes import Arguments, Keywords, OpMode
from kassay.tracing.ops import Op

_BAND_BYTES = 2**16
_FILLING = 0xFF  # NaN in every float type, so that a stray load spoils the result.
_FACTORIES = {"empty_strided", "new_empty_strided"} | {
    name for fill in ("empty", "zeros", "ones", "full") for name in (fill, f"{fill}_like", f"new_{fill}")
}


class GuardBands(OpMode):
    """While it is on, each new tensor of torch's factories lies between two bands."""

    def __init__(self) -> None:
        super().__init__()
        self._buffers: list[tuple[Tensor, tuple[SourceLine, ...]]] = []

    def allocate(self, nbytes: int, device: torch.device, lines: tuple[SourceLine, ...] = ()) -> torch.UntypedStorage:
        size = nbytes + 2 * _BAND_BYTES
        buffer = View(torch.uint8, device, 0, (size,), (1,)).on(allocate(size, device))
        buffer[:_BAND_BYTES] = buffer[-_BAND_BYTES:] = _FILLING
        self._buffers.append((buffer, lines))
        inner = buffer.untyped_storage()[_BAND_BYTES:-_BAND_BYTES]
        vars(inner).update(vars(buffer.untyped_storage()))  # A pretended GPU marks where a storage claims to be.
        return inner

    def handle(self, op: Op, args: Arguments, kwargs: Keywords) -> Any:
        result = op.overload(*args, **kwargs)
        made = op.name in _FACTORIES and "out" not in kwargs and not kwargs.get("pin_memory")
        if not (made and is_plain(result) and result.numel()):
            return result
        storage = self.allocate(result.untyped_storage().nbytes(), result.device, calling_lines())
        return View.of(result).on(storage).copy_(result)

    def findings(self) -> list[Finding]:
        return [finding for buffer, lines in self._buffers for finding in _damage(buffer, lines)][:1]


def _damage(buffer: Tensor, lines: tuple[SourceLine, ...]) -> list[Finding]:
    before, after = (int((band != _FILLING).sum()) for band in (buffer[:_BAND_BYTES], buffer[-_BAND_BYTES:]))
    if not before + after:
        return []
    tensor = f"the tensor that {lines[0]} allocates" if lines else "an input"
    message = (
        f"The op stores outside {tensor}, which has {len(buffer) - 2 * _BAND_BYTES} bytes: {before} bytes before it "
        f"and {after} after it were changed. --device cpu names the store."
    )
    return [Finding(kind="guard-band", verdict=Verdict.UNSAFE, message=message, suspects=lines)]
