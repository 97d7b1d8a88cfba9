"""The keys of `case.json` and of a profile that belong to this backend."""

from pydantic import StrictInt

from kassay.plugin.cases import CASE_FILE, Assignment, ContractError, Fields, validated
from kassay_ascend import cann
from kassay_ascend.request import ACLNN_INPUTS

_INVALID = "invalid_case"


class Ascir(Fields):
    platform: str
    core_type: StrictInt
    ub_size: StrictInt


class Tools(Fields):
    toolkit: str = cann.HOME
    """The name of an environment variable."""
    profiler: str = "msprof"
    sqlite: str | None = None


class ChipSettings(Fields):
    allowed_abi: str
    ascir: Ascir
    soc_version: str | None = None
    tools: Tools = Tools()


class Code(Fields):
    """What one step, or a variant with no steps, runs."""

    graph: str | None = None
    codegen_entry: str = "input_ascir.py"
    script: str | None = None
    aclnn: str | None = None


def chip_settings(assignment: Assignment) -> ChipSettings:
    chip = assignment.chip
    data = chip.profile.model_dump(exclude_unset=True)
    return validated(ChipSettings, data, chip.path.name if chip.path else chip.profile.profile, _INVALID)


def variant_codes(assignment: Assignment, variant: str) -> list[Code] | None:
    """Each has `aclnn`, or else a `script` and a `graph`. None if the variant is written for another backend."""
    contract, codes = assignment.contract, []
    declared, is_stepped = contract.codes(variant), contract.variants[variant].steps is not None
    if all("entry" in keys and not keys.keys() & Code.model_fields.keys() for _, keys in declared):
        return None
    for where, keys in declared:
        code = validated(Code, keys, CASE_FILE, _INVALID, where)
        if is_stepped and (code.script is None) == (code.aclnn is None):
            raise ContractError("step_contract", f"{CASE_FILE}: {where} must have one of script and aclnn.")
        script = code.script or code.codegen_entry
        if code.aclnn is not None and code.aclnn not in ACLNN_INPUTS:
            message = f"{CASE_FILE}: {where}.aclnn is {code.aclnn!r}. There are: {', '.join(ACLNN_INPUTS)}."
            raise ContractError("unknown_aclnn_op", message)
        if code.aclnn is None and not (assignment.options.case / script).is_file():
            key = "script" if code.script else "codegen_entry"
            raise ContractError(_INVALID, f"{CASE_FILE}: {where}.{key} names {script}, which does not exist.")
        graph = code.graph or (contract.model_extra or {}).get("graph_name") or "autofuse"
        codes.append(code.model_copy(update={"script": script, "graph": graph}))
    return codes
