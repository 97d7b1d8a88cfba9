"""Decide from the support matrix, the profile and this machine whether a run is made, skipped or refused."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum

from kassay.cases.contract import CASE_FILE, Contract, Level, MatrixEntry
from kassay.cases.options import CaseOptions, Mode, Shape, spell
from kassay.cases.profiles import TORCH, Profile
from kassay.errors import ContractError


class Capability(StrEnum):
    COMPILE = "compile"
    FUNCTIONAL = "functional"
    PRECISION = "precision"
    PERFORMANCE = "performance"


class Status(StrEnum):
    PASSED = "passed"
    SKIPPED = "skipped"
    NOT_APPLICABLE = "not_applicable"
    PREPARE_ONLY = "prepare_only"
    REQUIRED_CAPABILITY_FAILED = "required_capability_failed"
    FAILED = "failed"
    PRECISION_FAILED = "precision_failed"

    @property
    def exit_code(self) -> int:
        return {Status.REQUIRED_CAPABILITY_FAILED: 3, Status.FAILED: 4, Status.PRECISION_FAILED: 5}.get(self, 0)


@dataclass(frozen=True)
class Decision:
    level: Level
    refusal: Status | None = None
    """None if the capability is used."""
    reason: str = ""


def entries_for(contract: Contract, backend: str, soc: str) -> list[MatrixEntry]:
    if soc not in (declared := dict.fromkeys(entry.soc for entry in contract.support_matrix)):
        message = f"{CASE_FILE}: support_matrix has no soc {soc!r}. Give --soc-profile one of: {', '.join(declared)}."
        raise ContractError("invalid_case", message)
    return [entry for entry in contract.support_matrix if (entry.backend, entry.soc) == (backend, soc)]


def applicable_entry(
    contract: Contract, profile: Profile, backend: str, variant: str, shape: Shape
) -> MatrixEntry | str:
    """The entry that covers a run, or else why none does."""
    soc, tensors = profile.profile, (*contract.inputs, *contract.outputs)
    if backend != profile.real_device_backend and not (backend == TORCH and profile.torch_device):
        return f"The profile {soc} is for the backend {profile.real_device_backend}, not {backend}."
    if lacking := sorted({each.dtype for each in tensors} - set(profile.dtypes)):
        return f"The profile {soc} has no {', '.join(lacking)}."
    if profile.most_elements is not None and math.prod(shape) > profile.most_elements:
        return f"{spell(shape)} has more elements than the {profile.most_elements:,} that the profile {soc} allows."
    if not (entries := entries_for(contract, backend, soc)):
        others = ", ".join(repr(entry.backend) for entry in contract.support_matrix if entry.soc == soc)
        return f"The support matrix has no entry for the backend {backend!r} on {soc}. It has {others}."
    if not (covering := [entry for entry in entries if shape in entry.shapes]):
        listed = ", ".join(spell(each) for entry in entries for each in entry.shapes)
        return f"The support matrix does not list the shape {spell(shape)} for {soc}. It lists {listed}."
    if variant not in contract.variants:
        return f"The case has no variant {variant!r}. It has {', '.join(contract.variants)}."
    misses = [_dtype_miss(contract, entry) for entry in covering]
    return covering[misses.index("")] if "" in misses else misses[0]


def _dtype_miss(contract: Contract, entry: MatrixEntry) -> str:
    inputs, outputs = (tuple(each.dtype for each in side) for side in (contract.inputs, contract.outputs))
    if entry.input_dtypes and entry.input_dtypes != inputs:
        return f"The support matrix has input_dtypes {list(entry.input_dtypes)}, and the case {list(inputs)}."
    if entry.output_dtypes and not set(outputs) <= set(entry.output_dtypes):
        return f"The support matrix has output_dtypes {list(entry.output_dtypes)}, and the case {list(outputs)}."
    unlisted = {*(() if entry.input_dtypes else inputs), *(() if entry.output_dtypes else outputs)} - set(entry.dtypes)
    return f"The support matrix's dtypes lack {', '.join(sorted(unlisted))}." if entry.dtypes and unlisted else ""


def decide(
    contract: Contract, entry: MatrixEntry, options: CaseOptions, missing: Mapping[Capability, str]
) -> dict[Capability, Decision]:
    """`missing` says why this machine lacks a capability. Each capability needs those before it."""
    checks = contract.verification
    switched_off = {Capability.FUNCTIONAL: not checks.functional, Capability.PRECISION: not checks.precision}
    decisions, lack = {}, ""
    for capability in Capability:
        level: Level = getattr(entry, capability)
        if capability is Capability.PERFORMANCE and contract.performance.required and level is Level.OPTIONAL:
            level = Level.REQUIRED
        refusal, reason = Status.SKIPPED, ""
        lack = lack or missing.get(capability, "")
        if options.mode is Mode.PREPARE or (capability is Capability.PERFORMANCE and not options.wants_times):
            reason = f"--mode {options.mode} does not ask for it."
        elif switched_off.get(capability):
            reason = f"verification.{capability} is false."
        elif level is Level.UNSUPPORTED:
            reason = f"The support matrix does not declare {capability} as required or optional on {entry.soc}."
            if capability is Capability.PERFORMANCE and contract.performance.required:
                refusal, reason = Status.REQUIRED_CAPABILITY_FAILED, f"performance.required is true. {reason}"
        elif lack:
            reason = f"The {level} capability {capability} is missing. {lack}"
            refusal = Status.REQUIRED_CAPABILITY_FAILED if level is Level.REQUIRED else refusal
        decisions[capability] = Decision(level, refusal if reason else None, reason)
    return decisions
