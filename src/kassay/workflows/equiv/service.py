"""What a worker of `equiv` does with an operator file: hold one case's inputs, and run a side on them."""

import io
import pickle
from dataclasses import replace

import torch

from kassay.engine.knobs import homomorphic_casts
from kassay.errors import CaseFailed
from kassay.frames import describe
from kassay.judge.arguments import Snapshot, input_tensors
from kassay.judge.cases import Variation
from kassay.judge.rig import Rig
from kassay.locate.equivalence import Nudge, Observation
from kassay.locate.explanation import located
from kassay.locate.fingerprints import wide_reference
from kassay.locate.formula import NUDGES, locate_formula
from kassay.locate.location import Search
from kassay.locate.patching import Patcher
from kassay.locate.payload_sides import locate_payloads, observe_payloads, payload_reference
from kassay.locate.payloads import PayloadObservation
from kassay.locate.sides import Sides
from kassay.locate.tiling import with_tiling
from kassay.results import Finding, Verdict
from kassay.workflows.check import service as file_service
from kassay.workflows.check.options import Request

preload = file_service.preload

_SECONDS_FOR_EDITS = 2.0


class Service(file_service.Service):
    """A failure of the user's code comes back as a `Finding`."""

    def wants_gradients(self) -> bool:
        return self._examiner.rig.operator.gradients

    def draw(self, index: int, variation: Variation, gradients: bool) -> bool | Finding:
        """Make the inputs of a declared case. False if the variation applies to none of them."""
        trial = replace(self._examiner.trial(Request(index=index, variation=variation)), rig=self._rig(gradients))
        self._choose_threads(Request(index=index))
        try:
            values = trial.draw()
        except CaseFailed as failure:
            return failure.finding
        if values is not None:
            self._sides = Sides(trial.rig, trial.case, values, trial.seed)
        return values is not None

    def export(self) -> bytes | Finding:
        """The drawn case, for the worker of the other file."""
        sides, buffer = self._sides, io.BytesIO()
        inputs = sides.values.copy()
        names = {place: sides.rig.name_of(place) for place in input_tensors(inputs)}
        try:
            torch.save((sides.case, inputs, sides.seed, names, torch.get_num_threads()), buffer)
        except Exception as error:
            return _not_portable(error)
        return buffer.getvalue()

    def adopt(self, exported: bytes, gradients: bool) -> Finding | None:
        try:
            case, inputs, seed, names, threads = torch.load(io.BytesIO(exported), weights_only=False)
        except Exception as error:
            return _not_portable(error)
        torch.set_num_threads(threads)
        self._sides = Sides(self._rig(gradients), case, Snapshot(inputs), seed, poison=1, names=names)
        return None

    def observe(self, nudge: Nudge, golden: bool) -> Observation | Finding:
        try:
            return self._sides.golden(nudge) if golden else self._sides.custom_op(nudge)
        except CaseFailed as failure:
            return failure.finding

    def fpsan_version(self) -> str | None:
        release = self._examiner.rig.device.fpsan()
        return release.version if release else None

    def observe_payloads(self, golden: bool, homomorphic: bool) -> PayloadObservation | Finding:
        try:
            return observe_payloads(self._sides, golden=golden, homomorphic_casts=homomorphic)
        except CaseFailed as failure:
            return failure.finding

    def references(self, golden: bool, payloads: bool) -> bytes | Finding:
        """This side's recorded values, pickled: the command only passes them on, and does not import torch."""
        try:
            if payloads:
                return pickle.dumps(
                    payload_reference(self._sides, golden=golden, homomorphic_casts=homomorphic_casts())
                )
            return pickle.dumps({nudge: wide_reference(self._sides, nudge, golden=golden) for nudge in NUDGES})
        except CaseFailed as failure:
            return failure.finding

    def locate(self, finding: Finding, references: bytes, payloads: bool) -> list[Finding] | Finding:
        """A list of the finding alone, with the lines of this file's custom op."""
        theirs = pickle.loads(references)
        try:
            if payloads:
                return [located(finding, locate_payloads(self._sides, theirs, homomorphic_casts=homomorphic_casts()))]
            search = Search(seconds=_SECONDS_FOR_EDITS, on_host=True, patcher=Patcher())
            finding = located(finding, locate_formula(self._sides, theirs.__getitem__, search, ()))
            return [with_tiling(replace(finding, edit=None), lambda: self._sides)]
        except CaseFailed as failure:
            return failure.finding

    def _rig(self, gradients: bool) -> Rig:
        rig = self._examiner.rig
        return replace(rig, operator=replace(rig.operator, gradients=gradients))


def _not_portable(error: Exception) -> Finding:
    message = f"The first file's inputs cannot be pickled and sent to the second file: {describe(error)}"
    return Finding(kind="inputs-not-portable", verdict=Verdict.UNCHECKED, message=message)
