"""The flat request that the runner takes, and its response."""

import math
from pathlib import Path
from typing import Annotated, Literal, Self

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

_FIELD_CODES = {"inputs": "input_specs", "outputs": "output_specs", "shape": "selected_shape", "abi": "abi_metadata"}
_MOST_BYTES = 2**63 - 1
_Count = Annotated[int, Field(ge=0, lt=2**31)]
_Positive = Annotated[int, Field(gt=0, lt=2**32)]


class RunnerError(Exception):
    def __init__(self, code: str, reason: str, exit_code: int = FAILED) -> None:
        super().__init__(reason)
        self.code, self.exit_code = code, exit_code


class _Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, strict=True, allow_inf_nan=False)


class Tensor(_Strict):
    file: Path
    dtype: str
    shape: tuple[_Positive, ...]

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
    tiling_arguments: Literal[4, 6] = 4


class Request(_Strict):
    """One kernel or one aclnn op. It has `module` and `abi`, or else `aclnn_op`."""

    schema_version: Literal[1] = 1
    case_id: str
    step: Annotated[int, Field(ge=-1)] = -1
    device: _Count = 0
    shape: Annotated[tuple[_Positive, ...], Field(min_length=1)]
    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]
    module: Path | None = None
    abi: Abi | None = None
    aclnn_op: str | None = None
    warmup: _Count = 0
    repeat: _Count = 0
    """With 0 it launches once, and times nothing."""
    profile_dir: Path | None = None
    max_tiling_bytes: int | None = None
    max_workspace_bytes: int | None = None
    max_block_dimension: int | None = None

    @classmethod
    def read(cls, path: Path) -> Self:
        try:
            request = cls.model_validate_json(path.read_bytes())
        except OSError as error:
            raise RunnerError("invalid_request", f"Cannot read {path}: {error.strerror}.", INVALID) from error
        except ValidationError as error:
            first = error.errors()[0]
            where = "".join(f"[{part}]" if type(part) is int else f".{part}" for part in first["loc"]).lstrip(".")
            code = _FIELD_CODES.get(str(next(iter(first["loc"]), "")), "invalid_request")
            raise RunnerError(code, f"{path.name}: {where or 'the top level'}: {first['msg']}.", INVALID) from error
        request.require_sound()
        return request

    def require_sound(self) -> None:
        """All that can be known to be wrong before the device is touched."""
        for side, tensors in (("input", self.inputs), ("output", self.outputs)):
            for number, each in enumerate(tensors):
                code, where = f"{side}_specs", f"{side}s[{number}]"
                _require(each.dtype in DTYPES, code, f"{where}.dtype is {each.dtype!r}, which ACL does not have.")
                _require(each.nbytes <= _MOST_BYTES, code, f"{where}.shape has too many elements.")
                if side == "input":
                    fits = each.file.is_file() and each.file.stat().st_size == each.nbytes
                    _require(fits, code, f"{where}.file must be a file of {each.nbytes:,} bytes, and is not.")
                else:
                    _require(each.file.parent.is_dir(), code, f"{where}.file is in a folder that does not exist.")
        is_module = self.module is not None
        _require(is_module != (self.aclnn_op is not None), "step_contract", "Give one of module and aclnn_op.")
        inputs, outputs = self._module_arity() if is_module else self._aclnn_arity()
        for side, wanted, given in (("input", inputs, self.inputs), ("output", outputs, self.outputs)):
            _require(wanted == len(given), f"{side}_count", f"The code takes {wanted} {side}s, and has {len(given)}.")
        if self.aclnn_op is not None and self.aclnn_op.startswith("MaskedFill"):
            (target, mask, _), (output,) = self.inputs, self.outputs
            alike = (target.dtype, target.shape) == (output.dtype, output.shape)
            _require(alike, "output_specs", f"The output of {self.aclnn_op} must be like its first input.")
            _require(DTYPES[mask.dtype][1] == 1, "input_specs", f"inputs[1] is a mask, and cannot be {mask.dtype}.")
        elif self.aclnn_op is not None:
            dtype = self.outputs[0].dtype
            _require(DTYPES[dtype][1] == 1, "output_specs", f"{self.aclnn_op} gives a mask, not {dtype}.")
        if self.profile_dir is not None:
            is_fresh = self.profile_dir.is_dir() and not any(self.profile_dir.iterdir())
            _require(is_fresh and self.repeat > 0, "profile_dir", "profile_dir needs an empty folder, and a repeat.")

    def _module_arity(self) -> tuple[int, int]:
        _require(self.abi is not None, "abi_metadata", "A module needs an abi.")
        assert self.abi is not None
        counts = self.abi.input_count, self.abi.output_count
        fits = self.abi.launch_abi == V2 or (counts[0] <= 3 and counts[1] == 1)
        _require(fits, "abi_metadata", f"{LEGACY} takes 1 to 3 inputs and 1 output, not {counts[0]} and {counts[1]}.")
        fits = self.abi.tiling_arguments == 4 or len(self.shape) == 2
        _require(fits, "selected_shape", "A tiling function of 6 arguments needs a shape of two dimensions.")
        return counts

    def _aclnn_arity(self) -> tuple[int, int]:
        reason = f"There is no aclnn step {self.aclnn_op!r}. There are: {', '.join(ACLNN_INPUTS)}."
        _require(self.aclnn_op in ACLNN_INPUTS, "unknown_aclnn_op", reason)
        return ACLNN_INPUTS[str(self.aclnn_op)], 1


def _require(holds: bool, code: str, reason: str) -> None:
    if not holds:
        raise RunnerError(code, reason, INVALID)


class Response(BaseModel):
    """The last line that the runner prints."""

    model_config = ConfigDict(allow_inf_nan=False)

    error_code: str = ""
    reason: str = ""
    executed_on: Literal["hardware", "mock"] = "mock"
    soc_name: str = ""
    device_count: int | None = None
    actual_abi: str | None = None
    samples_us: list[Annotated[float, Field(gt=0)]] = Field(default_factory=list)
    tiling_time_us: float | None = None
    workspace_size: int | None = None
    block_dimension: int | None = None
    profiler_error: str = ""
    overrun_outputs: list[int] = Field(default_factory=list)
    """Those whose surroundings were written to."""
