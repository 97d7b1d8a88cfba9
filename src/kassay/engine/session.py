"""One stretch of code whose Triton launches run on the engine: its options, and what the engine saw."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from kassay.engine.ir import Kernel
from kassay.numerics.fpsan.releases import Rules
from kassay.results import Finding, SourceLine
from kassay.targets import DEFAULT_TARGET, Target


@dataclass(frozen=True, kw_only=True)
class EngineOptions:
    """How launches run. Bounds are checked whatever these say."""

    checks: bool = True
    """Look for races, overflowing offsets and stores outside a view."""
    arithmetic: str = "native"
    fpsan: Rules = field(default_factory=Rules)
    """What the `fpsan` arithmetic follows."""
    follows_knobs: bool = False
    """Let Triton's own switches put `native` launches on payloads."""
    target: Target = DEFAULT_TARGET
    tf32: bool = True
    """False computes TF32 dots in full float32, which shows whether TF32 alone explains an error."""
    exact_scalars: bool = False
    """Compute float arguments with each other in float64, which shows whether their rounding explains an error."""
    reverse_order: bool = False
    """Start the programs of each wave from the last, which shows whether a result depends on their order."""
    config_index: int = 0
    """Which distinct config each autotuned kernel takes, modulo its number of configs."""
    tuning_runs: bool = True
    """Launch an autotuned kernel several times when the session first meets a key, as a real tuner does."""
    poisoned_loads: frozenset[SourceLine] = frozenset()
    """Loads with no `other` whose masked-off lanes hold poison. Elsewhere they hold zero, as on NVIDIA."""
    negative_poison: bool = False
    rewrite_launch: Callable[[Kernel, Sequence[Any]], tuple[Kernel, Sequence[Any]]] | None = None
    """Gives the kernel and the arguments to run in place of those of a launch."""
    recorder: Callable[[int, int, Any, Sequence[int]], object] | None = None
    """Takes what `kassay.record` hands over: its point, the program, int64 words, and the address of each region."""
    launch_seconds: float | None = None
    """A launch that runs for longer is ended."""


@dataclass
class Session:
    """What the engine has seen so far."""

    options: EngineOptions
    launches: int = 0
    findings: list[Finding] = field(default_factory=list)
    """Faults and notes, one for each cause. A fault is also raised, as a `KernelError`."""
    kernels: dict[str, SourceLine] = field(default_factory=dict)
    """Where each launched kernel is defined, by the hash of its code."""
    tf32_dots: set[SourceLine] = field(default_factory=set)
    scalar_differences: set[SourceLine] = field(default_factory=set)
    """Sums and differences of float arguments, such as `1 - beta`, which can magnify their rounding to float32."""
    signals: set[SourceLine] = field(default_factory=set)
    """Atomics and volatile loads through which a program can tell which others ran before it."""
    undefined_loads: set[SourceLine] = field(default_factory=set)
    """Loads with a mask and no `other` that had masked-off lanes."""
    tuned: dict[SourceLine, tuple[str, ...]] = field(default_factory=dict)
    """The distinct configs of each autotuned kernel, in words, by the line of its decorator."""
    stores: dict[int, set[SourceLine]] = field(default_factory=dict)
    """The lines that may have written to a storage, by its address. Kept while checks are on."""
    block_sizes: set[int] = field(default_factory=set)
    """The dimensions of the launched kernels' tiles."""
    thresholds: set[float] = field(default_factory=set)
    """The constants that they compare or clamp floats with."""

    def report(self, finding: Finding) -> None:
        """Keep a finding, unless its cause is there already."""
        if not any(old.kind == finding.kind and set(old.suspects) == set(finding.suspects) for old in self.findings):
            self.findings.append(finding)
