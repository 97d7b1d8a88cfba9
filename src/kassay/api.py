"""The Python API. It runs in the caller's process, so it takes lambdas and a notebook's functions."""

import inspect
from collections.abc import Callable, Collection, Mapping
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

from kassay.devices.base import ENGINE, open_device
from kassay.devices.cpu import TORCH_MODES, emulating
from kassay.engine import knobs
from kassay.engine.session import EngineOptions, Session
from kassay.errors import Mismatch, UsageError
from kassay.judge.arguments import Snapshot, input_tensors
from kassay.judge.rig import generators_kept
from kassay.judge.tampering import TorchFunctions
from kassay.numerics.fpsan.releases import Rules, find_release
from kassay.operators.model import Operator
from kassay.operators.operator_file import argument_keys
from kassay.render.terminal import render
from kassay.results import Result
from kassay.targets import DEFAULT_TARGET, find_target
from kassay.tracing.modes import untraced
from kassay.workflows.check.local import LocalExaminer
from kassay.workflows.check.options import CheckOptions
from kassay.workflows.check.stages import Check
from operator_api import InputBundle, OperatorCase


class Report(Result):
    """A result that prints as the command would print it."""

    def __repr__(self) -> str:
        return render(self).plain


def check(
    custom: Callable[..., Any],
    golden: Callable[..., Any],
    *inputs: Any,
    kwargs: Mapping[str, Any] | None = None,
    gradients: bool = False,
    overwrites: Collection[int | str] = (),
    approximate: bool = False,
    atol: float | None = None,
    rtol: float | None = None,
    seed: int = 0,
    device: str = "auto",
    target: str = DEFAULT_TARGET.name,
    declared_only: bool = False,
    strict: bool = False,
) -> Result:
    """Compare `custom(*inputs, **kwargs)` with `golden(*inputs, **kwargs)`. Each is given its own copies.

    With `device="auto"` it runs where the inputs are, which for CPU tensors is the engine.
    """
    for name, function in (("first", custom), ("second", golden)):
        if not callable(function):
            raise UsageError(f"The {name} argument must be a function, not a {type(function).__name__}.")
    options = CheckOptions(target=target, seed=seed, atol=atol, rtol=rtol, declared_only=declared_only, strict=strict)
    given = InputBundle(inputs, dict(kwargs or {}))
    with untraced():
        home = next((kind for each in input_tensors(given).values() if (kind := each.device.type) != "cpu"), ENGINE)
    if device not in ("auto", home):
        raise UsageError(f"device is {device!r}, but the inputs are on {home!r}. Move them there first.")
    place = open_device(home, find_target(target))
    with generators_kept(), place.hosting():
        values = Snapshot(given)
        operator = Operator(
            name=getattr(custom, "__name__", type(custom).__name__),
            make_cases=lambda _: [OperatorCase()],
            input_factory=lambda *_: values.copy(),
            golden=golden,
            custom_op=custom,
            gradients=gradients,
            overwrites=argument_keys(overwrites),
            approximate=approximate,
        )
        examiner = LocalExaminer(operator, place, options, TorchFunctions(), sources=_files(custom, golden))
        language, result = place.language, Check(examiner, options).run()
        if place.language is not language:  # Only its first launch showed that the op runs on an interpreter.
            result = Check(examiner, options).run()
        return Report(**vars(result))


def assert_matches(custom: Callable[..., Any], golden: Callable[..., Any], *inputs: Any, **options: Any) -> Result:
    """`check`, raising an `AssertionError` with the result's text if the command would not exit 0."""
    __tracebackhide__ = True
    result = check(custom, golden, *inputs, **options)
    if not result:
        raise Mismatch(str(result), result)
    return result


def emulate(
    checks: bool = True,
    arithmetic: str = "native",
    target: str = DEFAULT_TARGET.name,
    *,
    fpsan_version: str | None = None,
    homomorphic_casts: bool = False,
) -> AbstractContextManager[Session]:
    """Inside this block Triton launches run on the engine, and host code sees a GPU like `target`."""
    if arithmetic not in TORCH_MODES:
        raise UsageError(f"There is no arithmetic {arithmetic!r}. Choose one of {', '.join(TORCH_MODES)}.")
    # Torch's ops and the kernels must cast alike, so the `fpsan` arithmetic reads Triton's knob once.
    homomorphic_casts = homomorphic_casts or (arithmetic == "fpsan" and knobs.homomorphic_casts())
    rules, gpu = Rules(find_release(fpsan_version), homomorphic_casts), find_target(target)
    return emulating(EngineOptions(checks=checks, arithmetic=arithmetic, fpsan=rules, follows_knobs=True, target=gpu))


def _files(*functions: Callable[..., Any]) -> set[str]:
    files = (getattr(inspect.getmodule(function), "__file__", None) for function in functions)
    return {file for file in files if file and Path(file).is_file()}
