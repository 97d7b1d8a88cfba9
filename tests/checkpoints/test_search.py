import math
import random

import pytest

from kassay.checkpoints.search import Reading, Search, State
from kassay.devices.probes import Site
from kassay.results import SourceLine


class Graph:
    """Ops whose errors spread along the edges, except into the `masking` ones."""

    reference = "a test"

    def __init__(self, operands, faulty, masking=(), intrusive=()):
        self.sites = [
            Site(position=at, name=f"v{at}", line=SourceLine("op.py", at + 1), operands=frozenset(each))
            for at, each in enumerate(operands)
        ]
        self.ends, self.intrusive, self.wrong = [len(operands) - 1], set(intrusive), set()
        for at, each in enumerate(operands):
            if at in faulty or (at not in masking and self.wrong & set(each)):
                self.wrong.add(at)

    def take(self, positions):
        if self.intrusive & set(positions):
            return None
        return {at: Reading(State.WRONG, (at,)) if at in self.wrong else Reading(State.RIGHT) for at in positions}


def chain(length):
    return [[at - 1] if at else [] for at in range(length)]


@pytest.mark.parametrize("length", [1, 2, 7, 64, 200])
def test_a_chain_takes_about_log2_runs(length):
    for faulty in range(length):
        search = Search(Graph(chain(length), {faulty})).run()
        assert search.wrong[0] == faulty
        assert search.feeding([faulty]) == [faulty - 1] * bool(faulty)
        assert search.runs <= math.ceil(math.log2(length + 1)) + 1


def test_branches_do_not_mislead_it():
    generator = random.Random(0)
    for _ in range(200):
        operands = [generator.sample(range(at), min(at, generator.randint(0, 2))) for at in range(40)]
        operands.append([at for at in range(40) if not any(at in each for each in operands)])
        faulty = generator.randrange(41)
        search = Search(Graph(operands, {faulty})).run()
        assert search.wrong[0] == faulty
        assert search.runs <= 9


def test_an_error_that_heals_is_not_blamed():
    search = Search(Graph(chain(16), {2, 13}, masking={10})).run()
    assert search.wrong[0] == 13
    assert 2 in search.healed


def test_a_checkpoint_that_changes_the_result_is_singled_out():
    search = Search(Graph(chain(16), {7}, intrusive={7})).run()
    assert search.with_state(State.INTRUSIVE) == [7]
    assert (search.wrong[0], search.feeding([8])) == (8, [6])
