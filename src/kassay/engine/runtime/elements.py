"""The loop over a row of elements that the run-time routines share."""

from collections.abc import Iterator

from kassay.engine.codegen.emit import Code, Vec

VECTOR = 16


def each_element(code: Code, count: Vec, vectorised: Vec | None = None) -> Iterator[tuple[Vec, int]]:
    """Gives an index and a number of lanes twice: in a loop over whole vectors, then in a loop over the rest."""
    position = code.variable(code.index(0))
    for lanes, stop in ((VECTOR, vectorised.select(count, 0) if vectorised else count), (1, count)):
        with code.forever() as leave:
            index = position.get()
            leave.unless(index + lanes <= stop)
            yield index, lanes
            position.set(index + lanes)
