"""A profile: what one chip can take. `cpu` and `cuda` are built in, and any other is a file."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, get_args

from pydantic import Field

from kassay.cases.contract import Dtype, Positive
from kassay.cases.options import CaseOptions
from kassay.cases.reading import Fields, read_json, validated
from kassay.errors import ContractError

TORCH = "torch"
_BUILT_IN = ("cpu", "cuda")


class Resources(Fields):
    max_tiling_bytes: Positive | None = None
    max_workspace_bytes: Annotated[int, Field(strict=True, ge=0)] | None = None
    max_block_dimension: Positive | None = None
    max_shape_elements: Positive | None = None


class Profile(Fields):
    """A backend reads its own keys from `model_extra`."""

    profile: str
    real_device_backend: str
    dtypes: Annotated[tuple[str, ...], Field(min_length=1)]
    allowed_abi: str = ""
    """Separated by commas."""
    torch_device: str | None = None
    """The device on which the backend `torch` runs this chip, if it does."""
    max_shape_elements: Positive | None = None
    resources: Resources = Resources()

    @property
    def abis(self) -> list[str]:
        return [abi.strip() for abi in self.allowed_abi.split(",") if abi.strip()]

    @property
    def most_elements(self) -> int | None:
        return min(filter(None, (self.max_shape_elements, self.resources.max_shape_elements)), default=None)


@dataclass(frozen=True)
class Chip:
    profile: Profile
    path: Path | None
    """None for one that is built in."""


def find_chip(options: CaseOptions) -> Chip:
    """From --profile, or else by name: among `profiles` folders at and above the case, then among those built in."""
    name, path = options.soc_profile, options.profile
    if path is None:
        name, case = name or _BUILT_IN[0], options.case.resolve()
        near = (folder / "profiles" / f"{name}.json" for folder in (case, *case.parents[:2]))
        path = next((each for each in near if each.is_file()), None)
    if path is None:
        if name not in _BUILT_IN:
            message = f"The profile {name!r} is not built in, as {' and '.join(_BUILT_IN)} are. Give --profile FILE."
            raise ContractError("invalid_case", message)
        return Chip(Profile(profile=name, real_device_backend=TORCH, dtypes=get_args(Dtype), torch_device=name), None)
    profile = validated(Profile, read_json(path, "invalid_case"), path.name, "invalid_case")
    if name not in (None, profile.profile):
        raise ContractError("invalid_case", f"{path.name}: profile is {profile.profile!r}, but {name!r} is asked for.")
    return Chip(profile, path.resolve())
