"""PyPTO as a language of kassay. Its entry point loads this file, which does not import pypto."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import version

from kassay.plugin.languages import Language, Platform, Probe, UsageError

RELEASE = "0.2.0"


class PyPto(Language):
    device = "npu"
    not_checked = (
        "the NPU's own rounding, tiling and code generation",
        "dirty data in a ragged last tile, which the interpreter clips",
        "the formula in float64",
    )

    @contextmanager
    def running(self) -> Iterator[None]:
        if (found := version("pypto")) != RELEASE:
            if self.interpreted:
                raise UsageError(f"With no NPU, kassay runs pypto {RELEASE} alone, and {found} is installed.")
            yield
            return
        from kassay_ascend.host import show_npu
        from kassay_ascend.pypto.launching import Launcher

        if self.interpreted and self.is_new:
            show_npu()  # Where there is one, torch loads torch_npu by itself, so PyPTO files need not import it.
        self._launcher = Launcher(self)
        with self._launcher.installed():
            yield

    def platform(self) -> Platform:
        return Platform(executed_on="interpreter", device="pypto on the CPU", versions={"pypto": RELEASE})

    def probe(self) -> Probe:
        if (found := version("pypto")) != RELEASE:
            raise NotImplementedError(f"Only kernels of pypto {RELEASE} can be instrumented, and this is {found}.")
        from kassay_ascend.pypto.probe import PyPtoProbe

        return PyPtoProbe(self._launcher)
