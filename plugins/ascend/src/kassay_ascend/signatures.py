"""Learn a module's ABI from its generated source. A wrong guess would corrupt memory, so none is made."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Literal

from pydantic import BaseModel, Field

from kassay.plugin.cases import FLAGS, ContractError, Step, read_json, validated
from kassay_ascend.request import LEGACY, V2, Abi

METADATA = "abi_metadata.json"
_SOURCES = ("host_impl.cpp", "device_impl.cpp")
_TILING, _SHAPED = "AutofuseTiling", "KassayShapedTiling"
_NOT_CODE = re.compile(r'"(?:\\.|[^"\\\n])*"|//[^\n]*|/\*.*?\*/', re.DOTALL)
_NUMBER = re.compile(r"\s*(const\s+)?(std::)?(u?int\w*|long|unsigned|size_t|bool|half|b?float\w*|double)\b[^*&\[]*")
_TILING_FORMS = {"pppp": 4, "nnpppp": 6}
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


def _definition(source: str, function: str) -> re.Match[str] | None:
    """Its groups are the result's type and the parameters, and its places are those of `source`."""
    code = _NOT_CODE.sub(lambda found: " " * len(found[0]), source)
    return re.search(rf"\b([\w:]*)\s*\b{function}\s*\(([^(){{}};]*)\)\s*(?:noexcept\s*)?(?=\{{)", code)


def _parameters(definition: re.Match[str]) -> list[str]:
    return [each.partition("=")[0].strip() for each in definition[2].split(",")]


def form_of(source: str, function: str) -> str:
    """For each parameter of its definition, `n` if it is a number and else `p`. Nothing if there is no definition."""
    found = _definition(source, function)
    return "" if found is None else "".join("n" if _NUMBER.fullmatch(each) else "p" for each in _parameters(found))


def bind_shape(folder: Path, shape: Sequence[int]) -> None:
    """Give a tiling function of 6 arguments a front of 4, which is all that Autofuse's runner can call.

    The front goes just before the function, since the compiler splits the source at markers and allows nothing between.
    """
    for path in (folder / name for name in _SOURCES):
        source = path.read_bytes().decode("latin-1")  # Which gives back every byte.
        if _TILING_FORMS.get(form_of(source, _TILING)) != 6:
            continue
        source = re.sub(rf"\b{_TILING}(?=\s*\()", _SHAPED, source)
        found = _definition(source, _SHAPED)
        assert found is not None
        result, parameters = found[1], _parameters(found)
        pointers = {f"p{n}": re.sub(r"(?<=[\s*])\w+$", "", each) for n, each in enumerate(parameters[2:])}
        front = (
            f"{result} {_SHAPED}({', '.join(parameters)});\n"
            '#ifdef __cplusplus\nextern "C"\n#endif\n'
            f"{result} {_TILING}({', '.join(f'{kind} {name}' for name, kind in pointers.items())}) {{\n"
            f"  return {_SHAPED}({', '.join([*map(str, shape), *pointers])});\n}}\n"
        )
        path.write_bytes((source[: found.start()] + front + source[found.start() :]).encode("latin-1"))


def module_abi(folder: Path, step: Step, wanted: str, allowed: Sequence[str], *, adapts_tiling: bool) -> Abi:
    """As it will be after `bind_shape`. `adapts_tiling` is for a JIT that may bring any tiling function to 4."""
    facts = Metadata()
    if (path := folder / METADATA).exists():
        facts = validated(Metadata, read_json(path, "abi_metadata"), METADATA, "abi_metadata")
    source = "\n".join((folder / name).read_text("utf-8", "replace") for name in _SOURCES)
    forms = {name: form_of(source, name) for name in (V2, LEGACY)}
    offered = [facts.launch_abi] if facts.launch_abi else [name for name, form in forms.items() if form]
    if not (usable := [name for name in (wanted, *offered) if name in offered and name in allowed]):
        has = " and ".join(offered) or "no launch function"
        raise _refusal(step, f"has {has}, and the profile allows {' and '.join(allowed)}")
    name, inputs, outputs = usable[0], len(step.inputs), len(step.outputs)
    if (form := forms[name]) and len(form) != (needed := _BESIDES_TENSORS + (4 if name == V2 else inputs + outputs)):
        raise _refusal(step, f"has an {name} of {len(form)} parameters, and its tensors need {needed}")
    if name == LEGACY and "n" in form[2:]:
        raise _refusal(step, f"has an {name} that takes a number where a runner passes an address")
    for side, dtypes, tensors in (
        ("input", facts.input_dtypes, step.inputs),
        ("output", facts.output_dtypes, step.outputs),
    ):
        given = [each.dtype for each in tensors]
        if dtypes is not None and len(dtypes) == len(given) and _as_bytes(dtypes) != _as_bytes(given):
            raise _refusal(step, f"has the {side}_dtypes {dtypes}, and the case has {given}")
    if not (facts.tiling_arguments or adapts_tiling or form_of(source, _TILING) in _TILING_FORMS):
        raise _refusal(step, f"must define an {_TILING} of 4 pointers, or of the rows, the columns and 4 pointers")
    return Abi.model_validate(
        {
            "launch_abi": name,
            "input_count": facts.input_count or len(facts.input_dtypes or step.inputs),
            "output_count": facts.output_count or len(facts.output_dtypes or step.outputs),
            "input_dtypes": tuple(each.dtype for each in step.inputs),
            "output_dtypes": tuple(each.dtype for each in step.outputs),
            "tiling_arguments": facts.tiling_arguments or 4,
        }
    )


def _as_bytes(dtypes: Sequence[str]) -> list[str]:
    return [FLAGS[0] if each in FLAGS else each for each in dtypes]


def _refusal(step: Step, problem: str) -> ContractError:
    return ContractError("abi_metadata", f"The generated code of {step.where} {problem}.", "codegen")
