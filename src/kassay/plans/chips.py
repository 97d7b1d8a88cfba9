"""The cores and memories of a chip, from its profile. One file serves `kassay plan` and `kassay case`."""

from pathlib import Path
from typing import Any

from pydantic import ConfigDict, Field, TypeAdapter, ValidationError, field_validator

from kassay.cases.contract import Positive
from kassay.cases.reading import Fields, read_json, validated

ANY_CORE = ""
_COUNT = TypeAdapter(Positive)


class MemoryLimits(Fields):
    model_config = ConfigDict(extra="forbid")  # A limit under another key would never be applied.

    capacity_bytes: Positive
    alignment_bytes: Positive = 1


class ChipLimits(Fields):
    cores: dict[str, Positive] = Field(default_factory=dict)
    """By kind. A plain number in the file stands under `ANY_CORE`."""
    memories: dict[str, MemoryLimits] = Field(default_factory=dict)

    @field_validator("cores", mode="before")
    @classmethod
    def _by_kind(cls, cores: Any) -> Any:
        try:
            return cores if isinstance(cores, dict) else {ANY_CORE: _COUNT.validate_python(cores)}
        except ValidationError:
            raise ValueError(f"is {cores!r}: should be a positive integer, or an object of them by kind") from None


class ChipProfile(Fields):
    profile: str
    resources: ChipLimits = ChipLimits()


def read_profile(path: Path) -> ChipProfile:
    return validated(ChipProfile, read_json(path, "invalid_case"), path.name, "invalid_case")
