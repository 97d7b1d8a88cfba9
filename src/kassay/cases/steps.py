"""Turn a variant into steps, each with the files that it reads and writes. A fused variant is one step."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from kassay.cases.contract import CASE_FILE, PREVIOUS, Contract, StepTensor
from kassay.cases.options import Shape
from kassay.cases.tensors import FLAGS, TensorFile
from kassay.errors import ContractError


@dataclass(frozen=True, kw_only=True)
class Step:
    name: str
    where: str
    """Its path in case.json."""
    code: Mapping[str, Any]
    """The keys that tell a backend what to run."""
    folder: Path
    inputs: tuple[TensorFile, ...]
    outputs: tuple[TensorFile, ...]
    """Before the last step their shape is the selected one, which a backend that allows others ignores."""


@dataclass(frozen=True, kw_only=True)
class StepRun:
    """What came of one step. Each list of times is empty, or has one for each of the --repeat runs."""

    wall_us: tuple[float, ...] = ()
    kernel_us: tuple[float, ...] = ()
    outputs: tuple[TensorFile, ...] = ()
    """As it really gave them, where that may be other than planned."""
    facts: Mapping[str, object] = field(default_factory=dict)
    """Further fields of the step in the report, such as `actual_abi`."""


class StepFailed(ContractError):
    step: int
    done: tuple[StepRun, ...]


@contextmanager
def blaming(step: int, done: Sequence[StepRun] = ()) -> Iterator[None]:
    """A `ContractError` in here is about this step. `done` has the steps that have run."""
    try:
        yield
    except ContractError as error:
        failure = StepFailed(error.code, str(error), error.stage)
        failure.step, failure.done = step, tuple(done)
        raise failure from error


@dataclass(frozen=True, kw_only=True)
class Data:
    """The files of one run, in its artifact folder."""

    folder: Path
    shape: Shape
    inputs: tuple[TensorFile, ...]
    goldens: tuple[TensorFile, ...]
    script_dtypes: tuple[str, ...]
    """Of the inputs, as `gen_input.py` made them and `reference.py` takes them."""

    @property
    def outputs(self) -> tuple[TensorFile, ...]:
        return tuple(replace(each, path=self.folder / f"output_raw_{n}.bin") for n, each in enumerate(self.goldens))


def plan_steps(contract: Contract, variant: str, data: Data, case: Path) -> tuple[Step, ...]:
    declared, codes = contract.variants[variant].steps, contract.codes(variant)
    if declared is None:
        where, code = codes[0]
        return (
            Step(name=variant, where=where, code=code, folder=data.folder, inputs=data.inputs, outputs=data.outputs),
        )
    known, steps = {each.path.name: each for each in data.inputs}, []
    for index, (spec, (where, code)) in enumerate(zip(declared, codes, strict=True)):
        folder = data.folder / f"step_{index}_{spec.name}"
        given = spec.inputs or tuple(StepTensor(file=name) for name in ([PREVIOUS] if index else known))
        is_last = index == len(declared) - 1
        with blaming(index):
            inputs = tuple(_source(x, known, case, data.shape, f"{where}.inputs[{n}]") for n, x in enumerate(given))
            outputs = _last_outputs(spec.outputs, data.outputs, f"{where}.outputs") if is_last else ()
        if not is_last:
            wanted = spec.outputs or (StepTensor(),)
            outputs = tuple(
                TensorFile(folder / f"output_raw_{n}.bin", each.dtype or "", data.shape)
                for n, each in enumerate(wanted)
            )
            known |= {each.file: output for each, output in zip(wanted, outputs, strict=True) if each.file}
        known[PREVIOUS] = outputs[-1]
        steps.append(Step(name=spec.name, where=where, code=code, folder=folder, inputs=inputs, outputs=outputs))
    return tuple(steps)


def broken(where: str, problem: str) -> ContractError:
    return ContractError("step_contract", f"{CASE_FILE}: {where} {problem}.")


def _source(spec: StepTensor, known: Mapping[str, TensorFile], case: Path, shape: Shape, where: str) -> TensorFile:
    if spec.file is None:
        raise broken(where, "names no file")
    if spec.file in known:
        return _read_as(known[spec.file], spec.dtype, where)
    if spec.file == PREVIOUS:
        raise broken(where, f"is {PREVIOUS}, but no step comes before it")
    if not (path := case / spec.file).is_file():
        raise broken(where, f"is {spec.file!r}, which is not in the case's folder, nor one of {', '.join(known)}")
    if spec.dtype is None:
        raise broken(where, f"needs a dtype for the file {spec.file}")
    readings = [TensorFile(path, spec.dtype, each) for each in (spec.shape, shape) if each is not None]
    for reading in readings:
        if reading.nbytes == path.stat().st_size:
            return reading
    raise broken(where, f"needs {readings[0].nbytes:,} bytes, and {spec.file} has {path.stat().st_size:,}")


def _read_as(source: TensorFile, dtype: str | None, where: str) -> TensorFile:
    if dtype is None:
        return source
    if source.dtype not in ("", dtype) and not {source.dtype, dtype} <= set(FLAGS):
        raise broken(f"{where}.dtype", f"is {dtype}, but that tensor is {source.dtype}")
    return replace(source, dtype=dtype)


def _last_outputs(
    declared: tuple[StepTensor, ...] | None, outputs: tuple[TensorFile, ...], where: str
) -> tuple[TensorFile, ...]:
    if declared is not None and len(declared) != len(outputs):
        raise broken(where, f"has {len(declared)} tensors, but the last step must give the case's {len(outputs)}")
    for number, (spec, output) in enumerate(zip(declared or (), outputs, strict=False)):
        _read_as(output, spec.dtype, f"{where}[{number}]")
    return outputs
