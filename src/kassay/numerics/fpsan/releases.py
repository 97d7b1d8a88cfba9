"""What differs between the releases of Triton's FpSan, and the choices within one."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache
from importlib import metadata

from kassay.errors import UsageError

_ALIASES = {
    **{f"__nv_{name}f": name for name in ("exp2", "log", "log2", "cos", "sin", "rsqrt", "erf", "floor", "ceil", "fma")},
    "__nv_fast_expf": "exp",
    "__nv_fsqrt_rn": "sqrt_rn",
    "__nv_fdiv_rn": "div",
}


@dataclass(frozen=True, kw_only=True)
class Release:
    version: str
    multiplier: int
    """Of the embedding."""
    log2e: int
    """The payload that turns exp into exp2, at every width."""
    folds_casts: bool
    """Whether a narrowing cast mixes in the high bits, unless it is asked not to."""
    rewrites_clamp: bool
    tags_assembly: bool
    least_scale: int
    """The bfloat16 pattern of an E8M0 scale of 0."""
    aliases: Mapping[str, str] = field(compare=False, repr=False)
    """The libdevice symbols that count as built-in ops when all their types are float32."""


_3_8 = Release(
    version="3.8.0",
    multiplier=922291,
    log2e=0x236EE9BF,
    folds_casts=False,
    rewrites_clamp=False,
    tags_assembly=False,
    least_scale=0,
    aliases=_ALIASES,
)
_3_9 = Release(
    version="3.9.0",
    multiplier=14940041,
    log2e=0x26A29A75,
    folds_casts=True,
    rewrites_clamp=True,
    tags_assembly=True,
    least_scale=0x0040,
    aliases={**_ALIASES, "__nv_expf": "exp"},
)
RELEASES = {release.version: release for release in (_3_8, _3_9)}
"""The oldest first."""


@cache
def default_release() -> Release:
    """That of the installed Triton, or the newest if it has none."""
    try:
        series = metadata.version("triton").split(".")[:2]
    except metadata.PackageNotFoundError:
        series = []
    return RELEASES.get(".".join([*series, "0"]), [*RELEASES.values()][-1])


def find_release(version: str | None) -> Release:
    if version is not None and version not in RELEASES:
        raise UsageError(f"There is no FpSan {version!r}. Choose one of {', '.join(RELEASES)}.")
    return default_release() if version is None else RELEASES[version]


@dataclass(frozen=True)
class Rules:
    """All that decides a payload. Only payloads of the same rules can be compared."""

    release: Release = field(default_factory=default_release)
    homomorphic_casts: bool = False
    """Narrowing casts truncate, so that they commute with sums and products."""
    extended: bool = False
    """Go beyond Triton: atomic adds add payloads, and a dot of several passes (tf32x3) is a plain one."""

    @property
    def folds_casts(self) -> bool:
        return self.release.folds_casts and not self.homomorphic_casts

    def __str__(self) -> str:
        return f"FpSan {self.release.version}" + " with homomorphic casts" * self.homomorphic_casts
