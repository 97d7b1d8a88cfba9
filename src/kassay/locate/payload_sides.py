"""Run an operator's custom op or its golden whole on payloads, on one case."""

import numpy as np
import torch
from torch import Tensor

from kassay.errors import CaseFailed
from kassay.judge.outputs import dtype_name
from kassay.locate.equivalence import Nudge
from kassay.locate.fingerprints import Pool, Reference, prints_of
from kassay.locate.flow import follow
from kassay.locate.location import Location
from kassay.locate.payloads import PayloadObservation
from kassay.locate.ranking import rank_values
from kassay.locate.recording import Recording
from kassay.locate.remarks import remarks_on
from kassay.locate.scores import Scores
from kassay.locate.sides import Sides
from kassay.locate.tape import MOST_BYTES, Tape
from kassay.locate.usage import UsageMode
from kassay.numerics.fpsan.algebra import Algebra, Word
from kassay.numerics.fpsan.releases import Rules
from kassay.tracing.modes import untraced
from kassay.tracing.payload_tensors import LAYOUTS, payloads_of, words_of


def observe_payloads(sides: Sides, *, golden: bool, homomorphic_casts: bool) -> PayloadObservation:
    """The inputs are the case's own floats, whose payloads are as good as random. It raises `CaseFailed`."""

    mode = UsageMode(rules := _rules(sides, homomorphic_casts))
    try:
        results = sides.results(mode, Nudge(), golden=golden)
    except CaseFailed:
        if not mode.usage.formless:
            raise
        return PayloadObservation(rules=rules, usage=mode.usage)
    tensors = results.tensors
    return PayloadObservation(
        rules=rules,
        usage=mode.usage,
        values={name: _numbers(tensor, mode.algebra) for name, tensor in tensors.items()},
        dtypes={name: dtype_name(x.dtype) for name, x in tensors.items() if x.is_floating_point() or x.is_complex()},
        others=results.others,
        scratch=results.scratch,
    )


class _RecordedPayloads(Recording, UsageMode):
    """Records a run on payloads."""


def payload_reference(sides: Sides, *, golden: bool, homomorphic_casts: bool) -> Reference:
    tape, results = _recorded(sides, golden, homomorphic_casts)
    prints, is_whole = prints_of(tape), 4 * tape.size <= MOST_BYTES
    return Reference(prints=prints, numbers=set(), is_whole=is_whole, results=results, scratch=frozenset())


def locate_payloads(sides: Sides, reference: Reference, *, homomorphic_casts: bool) -> Location | None:
    """Where the custom op's payloads first part from the reference's. None if there is too much to record."""
    tape, results = _recorded(sides, False, homomorphic_casts)
    if tape.is_full or not reference.is_whole:
        return None
    theirs = {name: each for name, each in reference.results.items() if name in results}
    wrong = {
        name: np.asarray(results[name] != each) for name, each in theirs.items() if each.shape == results[name].shape
    }
    pool, scores = Pool(reference, ()), Scores(tape)
    rank_values(scores, flow := follow(tape, wrong, pool))
    seen = remarks_on(flow, pool, "payload")
    remarks = seen.matches | seen.unwritten | seen.first
    return Location(ranked=(*seen.first, *scores.lines()), cured=tuple(seen.first), remarks=remarks)


def _recorded(sides: Sides, golden: bool, homomorphic_casts: bool) -> tuple[Tape, dict[str, Word]]:
    mode = _RecordedPayloads(_rules(sides, homomorphic_casts))
    tensors = sides.results(mode, Nudge(), golden=golden).tensors
    return mode.tape, {name: _numbers(tensor, mode.algebra) for name, tensor in tensors.items()}


def _rules(sides: Sides, homomorphic_casts: bool) -> Rules:
    device, release = sides.rig.device, sides.rig.device.fpsan()
    assert release is not None
    return Rules(release, homomorphic_casts, extended=device.emulated)


def _numbers(tensor: Tensor, algebra: Algebra) -> Word:
    with untraced():
        tensor = torch.view_as_real(tensor) if tensor.is_complex() else tensor
        if tensor.dtype in LAYOUTS:
            return payloads_of(tensor, algebra).reshape(tensor.shape)
        return words_of(tensor if tensor.is_floating_point() else tensor.long()).reshape(tensor.shape).copy()
