import numpy as np
import pytest

from kassay.checkpoints.golden import Recorded, Value
from kassay.checkpoints.pairing import Pairing
from kassay.checkpoints.search import State
from kassay.devices.probes import Role, Site, Tile
from kassay.results import SourceLine

LINE = SourceLine("op.py", 1)
SCORES, OTHER = np.random.default_rng(0).normal(size=(2, 40, 24))


def read(arrays, name="anything", **traits):
    values = [
        Value(truth, np.full_like(truth, 1e-5), 1e-5, words, words, words)
        for words, truth in (("scores", SCORES), ("other", OTHER))
    ]
    site = Site(position=1, name=name, line=LINE, operands=frozenset({0}), related=(LINE,), **traits)
    return Pairing(Recorded(values, {}, [0.25], True)).read(site, [Tile((at,), x) for at, x in enumerate(arrays)])


def rows(tensor):
    return [tensor[start : start + 16] for start in range(0, 40, 16)]


def dirty():
    return [SCORES[:16], SCORES[16:32], np.vstack([SCORES[32:], OTHER[:8] * 1e9])]


@pytest.mark.parametrize(
    "tiles",
    [
        rows(SCORES),
        [tile.T for tile in rows(SCORES)],
        [tile.reshape(-1, 2, 12) for tile in rows(SCORES)],
        [SCORES[:, :8], SCORES[:, 8:16], SCORES[:, 16:]],
        dirty(),
        [SCORES - OTHER / 3, OTHER / 3],
        [OTHER / 3, SCORES],
    ],
    ids=["ragged", "transposed", "reshaped", "columns", "dirty tail", "partial sums", "running"],
)
def test_tiles_are_found_whatever_their_layout(tiles):
    reading = read(tiles)
    assert reading.state is State.RIGHT
    assert reading.reference.startswith("scores")


def test_one_wrong_element_beside_dirty_data_is_seen():
    tiles = dirty()
    tiles[2][7, 3] += 0.5
    reading = read(tiles, "scores")
    assert reading.state is State.WRONG
    assert reading.error == pytest.approx(0.5 / np.abs(SCORES).max())


def test_partial_sums_may_not_leave_their_loop():
    assert read([SCORES - OTHER / 3, OTHER / 3], leaves_loop=True).since is not None


def test_a_factor_that_comes_later_in_the_golden_is_less_suspect_than_a_foreign_value():
    assert read(rows(SCORES * 0.3)).since < read(rows(SCORES * 4)).since


def test_a_view_that_loses_rows_is_wrong():
    assert read(rows(SCORES)[:2], role=Role.PICKS).ends_early
    stuck = read([SCORES[:16]] * 3, role=Role.PICKS)
    assert (stuck.state, stuck.ends_early) == (State.WRONG, False)


def test_unwritten_and_zero_checkpoints_are_told_apart():
    assert read([], role=Role.RESULT).state is State.UNWRITTEN
    assert read(rows(SCORES * 0)).state is State.ZERO
