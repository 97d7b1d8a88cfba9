"""Learn a module's ABI from its generated source. A wrong guess would corrupt memory, so none is made."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Literal

from pydantic import BaseModel, Field

from kassay.plugin.cases import FLAGS, ContractError, Step, read_json, validated
from kassay_ascend.request import LEGACY, V2, Abi

METADATA = "abi_metadata.json"
_COMMENTS = re.compile(r"//[^\n]*|/\*.*?\*/", re.DOTALL)
_BESIDES_TENSORS = 4
"""The block dimension, the stream, the workspace and the tiling."""
_Count = Annotated[int, Field(strict=True, gt=0, lt=2**31)]


class Metadata(BaseModel):
    launch_abi: Literal["AutofuseLaunch", "AutofuseLaunchV2"] | None = None
    input_count: _Count | None = None
    output_count: _Count | None = None
    input_dtypes: list[str] | None = None
    output_dtypes: list[str] | None = None
    tiling_arguments: Literal[4, 6] | None = None


def count_parameters(source: str, function: str) -> int | None:
    """Of its definition, or None if there is none."""
    found = re.search(rf"\b{function}\s*\(([^(){{}};]*)\)\s*(?:noexcept\s*)?\{{", _COMMENTS.sub(" ", source))
    return None if found is None else found[1].count(",") + 1


def module_abi(folder: Path, step: Step, wanted: str, allowed: Sequence[str], *, forwards_tiling: bool) -> Abi:
    """`forwards_tiling` is for a JIT that turns a tiling function of 6 arguments into one of 4."""
    facts = Metadata()
    if (path := folder / METADATA).exists():
        facts = validated(Metadata, read_json(path, "abi_metadata"), METADATA, "abi_metadata")
    source = "\n".join((folder / name).read_text("utf-8", "replace") for name in ("host_impl.cpp", "device_impl.cpp"))
    counts = {name: count_parameters(source, name) for name in (V2, LEGACY)}
    offered = [facts.launch_abi] if facts.launch_abi else [name for name, count in counts.items() if count]
    if not (usable := [name for name in (wanted, *offered) if name in offered and name in allowed]):
        has = " and ".join(offered) or "no launch function"
        raise _refusal(step, f"has {has}, and the profile allows {' and '.join(allowed)}")
    name, inputs, outputs = usable[0], len(step.inputs), len(step.outputs)
    if counts[name] not in (None, needed := _BESIDES_TENSORS + (4 if name == V2 else inputs + outputs)):
        raise _refusal(step, f"has an {name} of {counts[name]} parameters, and its tensors need {needed}")
    for side, dtypes, tensors in (
        ("input", facts.input_dtypes, step.inputs),
        ("output", facts.output_dtypes, step.outputs),
    ):
        given = [each.dtype for each in tensors]
        if dtypes is not None and len(dtypes) == len(given) and _as_bytes(dtypes) != _as_bytes(given):
            raise _refusal(step, f"has the {side}_dtypes {dtypes}, and the case has {given}")
    tiling = facts.tiling_arguments or (4 if forwards_tiling else count_parameters(source, "AutofuseTiling"))
    if tiling not in (4, 6):
        raise _refusal(step, f"must define an AutofuseTiling of 4 or 6 parameters, and has {tiling or 'none'}")
    return Abi.model_validate(
        {
            "launch_abi": name,
            "input_count": facts.input_count or len(facts.input_dtypes or step.inputs),
            "output_count": facts.output_count or len(facts.output_dtypes or step.outputs),
            "tiling_arguments": tiling,
        }
    )


def _as_bytes(dtypes: Sequence[str]) -> list[str]:
    return [FLAGS[0] if each in FLAGS else each for each in dtypes]


def _refusal(step: Step, problem: str) -> ContractError:
    return ContractError("abi_metadata", f"The generated code of {step.where} {problem}.", "codegen")
