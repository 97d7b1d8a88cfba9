"""The flat request that a runner takes, and its response. Their fields are named as Autofuse's own runner has them."""

import json
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError

LEGACY, V2 = "AutofuseLaunch", "AutofuseLaunchV2"
DTYPES = {
    "float32": (0, 4), "float16": (1, 2), "int8": (2, 1), "int32": (3, 4), "uint8": (4, 1), "int16": (6, 2),
    "uint32": (8, 4), "int64": (9, 8), "uint64": (10, 8), "float64": (11, 8), "bool": (12, 1), "bfloat16": (27, 2),
}  # fmt: skip
"""ACL's number for each, and its bytes."""
ACLNN_INPUTS = {"IsInf": 1, "LogicalOr": 2, "MaskedFillScalar": 3, "MaskedFillTensor": 3}
INVALID, UNAVAILABLE, FAILED = 2, 3, 4
"""The runner's exit codes."""

BACKEND = "ascendc_real_device"
_FIELD_CODES = {
    "inputs": "input_specs", "tensor_specs": "input_specs", "outputs": "output_specs", "output_specs": "output_specs",
    "shape": "selected_shape", "selected_shape": "selected_shape", "abi_metadata": "abi_metadata",
}  # fmt: skip
_ECHO_CODES = {
    "selected_shape": "selected_shape", "tensor_files": "input_specs", "input_count": "input_count",
    "output_count": "output_count", "abi": "abi_metadata", "launch_abi": "abi_metadata",
    "variant": "", "profiler": "", "contract_schema": "",
}  # fmt: skip
"""The error code of an echo that disagrees, where that leaves in doubt what to launch."""
_MOST_BYTES = 2**63 - 1
_Count = Annotated[int, Field(ge=0, lt=2**31)]
_Positive = Annotated[int, Field(gt=0, lt=2**32)]


class RunnerError(Exception):
    def __init__(self, code: str, reason: str, exit_code: int = FAILED) -> None:
        super().__init__(reason)
        self.code, self.exit_code = code, exit_code


class _Strict(BaseModel):
    model_config = ConfigDict(frozen=True, strict=True, allow_inf_nan=False)


class Spec(_Strict):
    dtype: str
    shape: tuple[_Positive, ...]


@dataclass(frozen=True)
class Tensor:
    file: Path
    dtype: str
    shape: tuple[int, ...]

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * DTYPES[self.dtype][1]

    @property
    def last_file(self) -> Path:
        """Where an output of the last launch goes, if it is not that of the first."""
        return self.file.with_suffix(".last.bin")


class Abi(_Strict):
    """What the module's code takes, which its symbols cannot tell."""

    launch_abi: Literal["AutofuseLaunch", "AutofuseLaunchV2"]
    input_count: _Positive
    output_count: _Positive
    input_dtypes: tuple[str, ...] = ()
    output_dtypes: tuple[str, ...] = ()
    tiling_arguments: Literal[4, 6] = 4


class Request(_Strict, extra="forbid"):
    """One kernel or one aclnn op. It has `module` and `abi_metadata`, or else `aclnn_op`."""

    schema_version: Literal[1] = 1
    case_id: str
    step: Annotated[int, Field(ge=-1)] = -1
    device: _Count = 0
    shape: Annotated[tuple[_Positive, ...], Field(min_length=1)]
    inputs: tuple[Path, ...]
    tensor_specs: tuple[Spec, ...]
    outputs: tuple[Path, ...]
    output_specs: tuple[Spec, ...]
    module: str = ""
    abi_metadata: Abi | None = None
    aclnn_op: str = ""
    warmup: _Count = 0
    repeat: _Count = 0
    """With 0 it launches once, and times nothing."""
    profile_dir: str = ""
    max_tiling_bytes: int | None = None
    max_workspace_bytes: int | None = None
    max_block_dimension: int | None = None

    # Autofuse's runner reads the case and the profile for itself. Ours does not use these.
    case_dir: str = ""
    profile: str = ""
    soc_profile: str = ""
    artifact_dir: str = ""

    @property
    def input_tensors(self) -> list[Tensor]:
        return [Tensor(file, x.dtype, x.shape) for file, x in zip(self.inputs, self.tensor_specs, strict=True)]

    @property
    def output_tensors(self) -> list[Tensor]:
        return [Tensor(file, x.dtype, x.shape) for file, x in zip(self.outputs, self.output_specs, strict=True)]

    def _echoes(self) -> dict[str, Any]:
        """The fields that only say again what the others do. Autofuse's runner requires them."""
        fields = self.model_dump(mode="json")
        abi = self.abi_metadata.launch_abi if self.abi_metadata else ""
        identity = {"case_id": self.case_id, "variant": "fused" if self.step < 0 else "unfused", "step": self.step}
        tensors = {"inputs": fields["tensor_specs"], "outputs": fields["output_specs"]}
        return {
            "variant": identity["variant"],
            "selected_shape": fields["shape"],
            "tensor_files": fields["inputs"],
            "input_count": len(self.inputs),
            "output_count": len(self.outputs),
            "abi": abi,
            "launch_abi": abi,
            "profiler": bool(self.profile_dir),
            "contract_schema": {"schema_version": 1, **identity, **tensors},
        }

    def write(self, path: Path) -> None:
        fields = self.model_dump(mode="json", exclude_none=True) | self._echoes()
        path.write_text(json.dumps(fields, indent=2, ensure_ascii=False) + "\n", "utf-8")

    @classmethod
    def read(cls, path: Path) -> Self:
        try:
            fields = _flattened(json.loads(path.read_bytes()))
            echoes = {name: fields.pop(name) for name in _ECHO_CODES if name in fields}
            request = cls.model_validate_json(json.dumps({key: x for key, x in fields.items() if x not in (None, {})}))
        except OSError as error:
            raise RunnerError("invalid_request", f"Cannot read {path}: {error.strerror}.", INVALID) from error
        except ValidationError as error:
            first = error.errors()[0]
            where = "".join(f"[{part}]" if type(part) is int else f".{part}" for part in first["loc"]).lstrip(".")
            code = _FIELD_CODES.get(str(next(iter(first["loc"]), "")), "invalid_request")
            raise RunnerError(code, f"{path.name}: {where or 'the top level'}: {first['msg']}.", INVALID) from error
        except (ValueError, RecursionError) as error:
            raise RunnerError("invalid_request", f"{path.name} cannot be read: {error}.", INVALID) from error
        request.require_sound()
        implied = request._echoes()
        for name, code in _ECHO_CODES.items():
            agrees = not code or echoes.get(name, implied[name]) in (implied[name], "")
            _require(agrees, code, f"{name} is {echoes.get(name)!r}, and the other fields make it {implied[name]!r}.")
        return request

    def require_sound(self) -> None:
        """All that can be known to be wrong before the device is touched."""
        _require(len(self.inputs) == len(self.tensor_specs), "input_specs", "tensor_specs needs one for each input.")
        _require(len(self.outputs) == len(self.output_specs), "output_specs", "output_specs needs one for each output.")
        for side, tensors in (("input", self.input_tensors), ("output", self.output_tensors)):
            for number, each in enumerate(tensors):
                code, where = f"{side}_specs", f"{side}s[{number}]"
                _require(each.dtype in DTYPES, code, f"{where} is {each.dtype!r}, which ACL does not have.")
                _require(each.nbytes <= _MOST_BYTES, code, f"{where} has too many elements.")
                if side == "input":
                    fits = each.file.is_file() and each.file.stat().st_size == each.nbytes
                    _require(fits, code, f"{where} must be a file of {each.nbytes:,} bytes, and is not.")
                else:
                    _require(each.file.parent.is_dir(), code, f"{where} is in a folder that does not exist.")
        is_module = bool(self.module)
        _require(is_module != bool(self.aclnn_op), "step_contract", "Give one of module and aclnn_op.")
        inputs, outputs = self._module_arity() if is_module else self._aclnn_arity()
        for side, wanted, given in (("input", inputs, self.inputs), ("output", outputs, self.outputs)):
            _require(wanted == len(given), f"{side}_count", f"The code takes {wanted} {side}s, and has {len(given)}.")
        if self.aclnn_op.startswith("MaskedFill"):
            (target, mask, _), (output,) = self.tensor_specs, self.output_specs
            alike = (target.dtype, target.shape) == (output.dtype, output.shape)
            _require(alike, "output_specs", f"The output of {self.aclnn_op} must be like its first input.")
            _require(DTYPES[mask.dtype][1] == 1, "input_specs", f"inputs[1] is a mask, and cannot be {mask.dtype}.")
        elif self.aclnn_op:
            dtype = self.output_specs[0].dtype
            _require(DTYPES[dtype][1] == 1, "output_specs", f"{self.aclnn_op} gives a mask, not {dtype}.")
        if self.profile_dir:
            is_fresh = (folder := Path(self.profile_dir)).is_dir() and not any(folder.iterdir())
            _require(is_fresh and self.repeat > 0, "profile_dir", "profile_dir needs an empty folder, and a repeat.")

    def _module_arity(self) -> tuple[int, int]:
        _require((abi := self.abi_metadata) is not None, "abi_metadata", "A module needs abi_metadata.")
        assert abi is not None
        counts = abi.input_count, abi.output_count
        fits = abi.launch_abi == V2 or (counts[0] <= 3 and counts[1] == 1)
        _require(fits, "abi_metadata", f"{LEGACY} takes 1 to 3 inputs and 1 output, not {counts[0]} and {counts[1]}.")
        fits = abi.tiling_arguments == 4 or len(self.shape) == 2
        _require(fits, "selected_shape", "A tiling function of 6 arguments needs a shape of two dimensions.")
        return counts

    def _aclnn_arity(self) -> tuple[int, int]:
        reason = f"There is no aclnn step {self.aclnn_op!r}. There are: {', '.join(ACLNN_INPUTS)}."
        _require(self.aclnn_op in ACLNN_INPUTS, "unknown_aclnn_op", reason)
        return ACLNN_INPUTS[self.aclnn_op], 1


def _require(holds: bool, code: str, reason: str) -> None:
    if not holds:
        raise RunnerError(code, reason, INVALID)


def _flattened(fields: Any) -> dict[str, Any]:
    """A request may also give each tensor as one object with its `file`, and `abi` as the metadata."""
    if not isinstance(fields, dict):
        raise ValueError("it is not a JSON object")
    for files, specs in (("inputs", "tensor_specs"), ("outputs", "output_specs")):
        given = fields.get(files)
        if specs not in fields and isinstance(given, list) and all(isinstance(each, dict) for each in given):
            fields[files], fields[specs] = [each.get("file") for each in given], given
    if not isinstance(fields.get("abi", ""), str):
        fields["abi_metadata"] = fields.pop("abi")
    return fields


class Measured(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False)

    samples: list[Annotated[float, Field(gt=0)]] = Field(default_factory=list)
    unit: Literal["ms", "us"] = "ms"
    tiling_time_us: float | None = None
    workspace_size: int | None = None
    block_dimension: int | None = None


class Performance(BaseModel):
    actual: Measured = Field(default_factory=Measured)


class Response(BaseModel):
    """The last line that a runner prints. Autofuse's has other fields besides, and none from `executed_on` down."""

    stage_status: str
    backend: str = ""
    error_code: str = ""
    reason: str = ""
    actual_abi: str | None = None
    performance: Performance = Field(default_factory=Performance)

    executed_on: Literal["hardware", "mock"] | None = None
    soc_name: str = ""
    device_count: int | None = None
    profiler_error: str = ""
    profiled_launches: Annotated[int, Field(gt=0)] | None = None
    overrun_outputs: list[int] | None = None
    """Those whose surroundings were written to. None from a runner that does not look."""
