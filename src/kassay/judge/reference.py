"""Run a golden several ways, to learn what each output must be and how much error is right."""

import itertools
import random
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import dataclass, replace
from typing import Any, TypeGuard

import numpy as np
import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from kassay.frames import describe
from kassay.judge.expectations import Codes, Floats, is_code, numbers
from kassay.judge.outputs import as_tensor, float_tensors, leaves
from kassay.tracing.golden import GoldenRun, Origin
from kassay.tracing.modes import untraced
from kassay.tracing.noise import Noise, Precision, has_repeats, significant_bits
from kassay.tracing.shadows import has_shadow
from kassay.tracing.ties import Holder, Leaner, Recorder
from kassay.tracing.wide import wide_values

Mark = Callable[[object], None]
RunGolden = Callable[[Mark], object]

_FURTHER_ROUNDS = 5
_QUIET_LEANINGS = 4
_MOST_LEANINGS = 16


@dataclass(frozen=True, kw_only=True)
class Reference:
    native: object
    """What the golden returned when it ran as written."""
    expectations: Mapping[str, Floats | Codes]
    """For each leaf that holds numbers, by its path."""
    trouble: str | None = None
    """Why the golden could not run in float64. Then only a kernel that agrees with it closely can be judged."""


def measure(run_golden: RunGolden, *, tf32: bool = False) -> Reference:
    """Run a golden as written, in float64, and a few times with the errors that a right kernel may make.

    `run_golden(mark)` must make fresh inputs with the same values each time, call `mark(inputs)` with any nest of
    tuples, lists, dicts and dataclasses that holds them, run the golden and return its outputs. What it does before
    the first `mark` always runs as written; later ones add inputs, such as upstream gradients. The first call is the
    plain run, and its exceptions are the caller's. Each call starts from the same state of the random generators, and
    with several ranks every rank makes the same number of calls.

    With `tf32`, cutting the factors of each matmul to TF32 is among the errors that a right kernel may make.
    """
    runner = _Runner(run_golden)
    native = runner.run_natively()
    with untraced():
        natives = {path: values.clone() for path, leaf in leaves(native) if _has_values(values := as_tensor(leaf))}
    try:
        return Reference(native=native, expectations=_expectations(runner, natives, tf32=tf32))
    except Exception as error:
        trouble = describe(error)
    with untraced():
        unseen = Origin.COMPUTED | Origin.UNSEEN
        plain = {
            path: _expect(values, numbers(values), unseen, values.dtype, Recorder()) for path, values in natives.items()
        }
        for expectation in plain.values():
            if isinstance(expectation, Floats):
                expectation.finish(sampled=False)
    return Reference(native=native, expectations=plain, trouble=trouble)


def _has_values(tensor: Tensor | None) -> TypeGuard[Tensor]:
    return tensor is not None and tensor.numel() > 0


class _Runner:
    def __init__(self, run_golden: RunGolden) -> None:
        self._run_golden = run_golden
        self._generators = _generator_states()
        self.input_dtypes: set[torch.dtype] = set()
        self.repeats = False
        self.scalars: set[str] = set()
        """The paths of the outputs that are Python's numbers, whose type says nothing of their precision."""

    def run_natively(self) -> object:
        def mark(inputs: object) -> None:
            with untraced():
                for tensor in float_tensors(inputs):
                    self.input_dtypes.add(tensor.dtype)
                    self.repeats |= has_repeats(tensor)

        return self._run_golden(mark)

    def run(self, mode: GoldenRun) -> dict[str, tuple[Tensor, Origin]]:
        def mark(inputs: object) -> None:
            with untraced():
                mode.begin(float_tensors(inputs))

        with _generators_at(self._generators), _plain_attention(), mode:
            outputs = self._run_golden(mark)
        found = {}
        with untraced():
            for path, leaf in leaves(outputs):
                if _has_values(tensor := as_tensor(leaf)):
                    if isinstance(leaf, float | complex):
                        self.scalars.add(path)
                    origin = Origin.INPUT | Origin.COMPUTED if path in self.scalars else mode.origin(tensor)
                    found[path] = numbers(wide_values(tensor) if has_shadow(tensor.dtype) else tensor), origin
        return found

    @property
    def narrowest(self) -> torch.dtype:
        """The narrowest float type among the inputs, where one under 16 bits counts as bfloat16."""
        dtypes = [dtype.to_real() if dtype.itemsize >= 2 else torch.bfloat16 for dtype in self.input_dtypes]
        return min(dtypes, key=significant_bits, default=torch.float32)


def _expect(native: Tensor, truth: Tensor, origin: Origin, dtype: torch.dtype, recorder: Recorder) -> Floats | Codes:
    if is_code(native.dtype):
        return Codes(native, truth, recorder.tape)
    return Floats(native, truth, dtype.to_real(), origin)


def _expectations(runner: _Runner, natives: dict[str, Tensor], *, tf32: bool) -> dict[str, Floats | Codes]:
    recorder = Recorder()
    truths = runner.run(GoldenRun(recorder))
    expectations: dict[str, Floats | Codes] = {}
    with untraced():
        for path, native in natives.items():
            truth, origin = truths.pop(path)
            if truth.shape != numbers(native).shape:
                raise ValueError(f"{path} has another shape in float64")
            dtype = torch.promote_types(runner.narrowest, torch.float32) if path in runner.scalars else native.dtype
            expectations[path] = _expect(native, truth, origin, dtype, recorder)
    floats = {path: expectation for path, expectation in expectations.items() if isinstance(expectation, Floats)}

    def outputs_of(mode: GoldenRun) -> Iterator[tuple[Floats | Codes, Tensor]]:
        outputs = runner.run(mode)
        with untraced():
            for path, expectation in expectations.items():
                if path in outputs and (values := outputs.pop(path)[0]).shape == expectation.truth.shape:
                    yield expectation, values

    bits = significant_bits(runner.narrowest)
    tight = Precision(between_ops=bits, within_ops=max(bits, 24), tf32=tf32, repeats=runner.repeats)
    loose = replace(tight, within_ops=bits, float16=torch.float16 in runner.input_dtypes)
    seeds = itertools.count()

    def sample(*precisions: Precision) -> None:
        for precision in precisions:
            for expectation, values in outputs_of(GoldenRun(Holder(recorder.tape), Noise(precision, next(seeds)))):
                if isinstance(expectation, Floats):
                    expectation.add_noisy(values, tight=precision == tight, loose=precision == loose)

    # Ranks must run a golden equally often, so with several of them nothing here may depend on the values.
    together = torch.distributed.is_available() and torch.distributed.is_initialized()
    together = together and torch.distributed.get_world_size() > 1
    sample(tight, loose, loose)
    further = together or not all(expectation.settled for expectation in floats.values())
    if further:
        sample(*list(dict.fromkeys((tight, loose))) * _FURTHER_ROUNDS)
    # The effects of two ties can cancel, so while runs show new ties, more are made.
    run, runs = 0, (4 if further else 2) if recorder.tape or together else 0
    while run < runs:
        # The golden may be unable to take what a tie could give, such as an index one past the end.
        with nullcontext() if together else suppress(RuntimeError, IndexError, AssertionError, ValueError):
            for expectation, values in outputs_of(GoldenRun(Leaner(recorder.tape, run))):
                if expectation.add_leaning(values) and not together:
                    runs = min(max(runs, run + 1 + _QUIET_LEANINGS), _MOST_LEANINGS)
        run += 1
    with untraced():
        for expectation in floats.values():
            expectation.finish()
    return expectations


def _has_used_cuda() -> bool:
    """A pretended GPU answers the public queries."""
    return torch.cuda._initialized


def _plain_attention() -> AbstractContextManager[object]:
    """CUDA's fused attention has no float64 kernel, and the choice is made before a dispatch mode sees anything."""
    return sdpa_kernel(SDPBackend.MATH) if _has_used_cuda() else nullcontext()


def _generator_states() -> tuple[Any, ...]:
    with untraced():
        generators = [torch.default_generator, *(torch.cuda.default_generators if _has_used_cuda() else ())]
        return random.getstate(), np.random.get_state(), [(each, each.get_state()) for each in generators]


def _restore_generators(states: tuple[Any, ...]) -> None:
    random.setstate(states[0])
    np.random.set_state(states[1])
    with untraced():
        for generator, state in states[2]:
            generator.set_state(state)


@contextmanager
def _generators_at(states: tuple[Any, ...]) -> Iterator[None]:
    current = _generator_states()
    _restore_generators(states)
    try:
        yield
    finally:
        _restore_generators(current)
