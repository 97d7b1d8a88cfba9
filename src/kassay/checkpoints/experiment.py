"""One failing case, run again and again on the same inputs."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from kassay.engine.session import EngineOptions
from kassay.judge.calls import Conditions, Run, prepare
from kassay.judge.oracle import Golden, Oracle
from kassay.judge.outputs import as_tensor, leaves
from kassay.judge.reference import Mark, Reference, measure
from kassay.judge.stages import GOLDEN
from kassay.judge.trial import Trial
from kassay.tracing.modes import untraced

Array = NDArray[np.float64]
_ALIKE = 2.0**-6
"""The share of a result's largest element by which a checkpoint may move it: fusion changes the rounding."""


class Experiment:
    def __init__(self, trial: Trial) -> None:
        self.trial, self.rig = trial, trial.rig
        values = trial.draw()
        assert values is not None
        self._values = values
        self._conditions = Conditions(engine=EngineOptions(target=trial.rig.device.target, tuning_runs=False))

    @cached_property
    def oracle(self) -> Oracle:
        changed = self._plain.changed
        with prepare(self.rig, self.trial.case, self._values, self._conditions, self.trial.seed) as call:
            return Oracle(Golden(call, call.values, with_gradients=self.trial.compares_gradients), changed)

    def run(self, observer: AbstractContextManager[object] | None = None) -> Run:
        with prepare(self.rig, self.trial.case, self._values, self._conditions, self.trial.seed) as call:
            return call.launch(observer)

    def measure(self, through: Callable[[Golden, Mark], object]) -> Reference:
        """The judge's yardsticks for whatever `through` gathers from a run of the golden."""
        with self._golden() as golden:
            return measure(lambda mark: through(golden, mark))

    def run_golden(self, observer: AbstractContextManager[object]) -> object:
        with self._golden() as golden, observer:
            return golden.run()[1]

    @contextmanager
    def _golden(self) -> Iterator[Golden]:
        with prepare(self.rig, self.trial.case, self._values, self._conditions, self.trial.seed) as call:
            golden = Golden(call, call.values, with_gradients=False)
            with self.rig.stage(GOLDEN):
                yield golden

    def is_undisturbed(self, run: Run) -> bool:
        """Whether a run with checkpoints still fails as the plain one does."""
        if run.faults or self.oracle.accepts(run):
            return False
        return _alike(run, self._plain) or not self._repeats

    @cached_property
    def _plain(self) -> Run:
        return self.run()

    @cached_property
    def _repeats(self) -> bool:
        return _alike(self.run(), self._plain)


def as_array(tensor: Tensor) -> Array:
    with untraced():
        return tensor.detach().cpu().double().numpy().copy()


def arrays_of(nest: object) -> dict[str, Array]:
    tensors = {path: as_tensor(leaf) for path, leaf in leaves(nest)}
    return {path: as_array(each) for path, each in tensors.items() if each is not None and not each.is_complex()}


def relative_error(given: Array, truth: Array) -> float | None:
    """The largest difference as a share of the largest element, over what is finite on both sides."""
    finite = np.isfinite(given) & np.isfinite(truth)
    if not finite.any():
        return None
    return float(np.abs(given[finite] - truth[finite]).max() / (np.abs(truth[finite]).max() or 1.0))


def _alike(first: Run, second: Run) -> bool:
    ours, theirs = arrays_of(first.tensors), arrays_of(second.tensors)
    return ours.keys() == theirs.keys() and all(
        np.array_equal(np.isfinite(ours[path]), np.isfinite(theirs[path]))
        and (relative_error(ours[path], theirs[path]) or 0.0) <= _ALIKE
        for path in ours
    )
