"""PyPTO's side of `kassay bisect`: list the ops of every launch, and run copies with checkpoint tensors."""

import itertools
import math
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np
import pypto
import torch
from pypto.converter import _torch_dtype_from
from torch import Tensor

from kassay.plugin.languages import Probe, Role, Site, SourceLine, Tile, untraced
from kassay_ascend.pypto.graph import Key, Node, Slab
from kassay_ascend.pypto.interpreter import Launch
from kassay_ascend.pypto.launching import Launcher
from kassay_ascend.pypto.rewriting import copy_of, name_of
from kassay_ascend.pypto.tracing import Tracer

_UNWRITTEN = 0x5A
"""Every byte of a fresh checkpoint tensor."""
MOST_ELEMENTS = 2**24
"""Of one checkpoint tensor."""

Place = tuple[SourceLine, ...]
"""The kernel and the lines that call it. The launches of one loop of the host have one place, and so the same ops."""


class PyPtoProbe(Probe):
    def __init__(self, launcher: Launcher) -> None:
        self._launcher = launcher
        self._graphs: list[dict[Key, Node]] = []
        """One for each launch."""
        self._positions: dict[tuple[Place, Key], int] = {}
        self._sites: list[Site] = []

    @contextmanager
    def surveying(self) -> Iterator[Sequence[Site]]:
        writers: dict[torch.UntypedStorage, set[int]] = {}

        def survey(launch: Launch) -> None:
            copy = replace(launch, kernel=copy_of(launch.kernel, {}, None))
            self._graphs.append(graph := self._launcher.observed(copy, Tracer(copy, [], {})))
            place, tensors = (launch.line, *launch.callers), _arguments(launch)
            for key in graph:
                self._positions.setdefault((place, key), len(self._positions))
            for key, node in graph.items():
                operands = {self._positions[place, each] for each in node.operands}
                if node.role is Role.INPUT:
                    operands |= writers.get(tensors[node.name].untyped_storage(), set())
                self._add(self._positions[place, key], node, operands, place)
            for key, node in graph.items():
                if node.role is Role.RESULT:
                    writers.setdefault(tensors[node.name].untyped_storage(), set()).add(self._positions[place, key])

        with self._making(survey):
            yield self._sites

    def _add(self, position: int, node: Node, operands: set[int], place: Place) -> None:
        if position < len(self._sites):
            self._sites[position] = replace(site := self._sites[position], operands=site.operands | operands)
            return
        line = place[min(1, len(place) - 1)] if node.span is None else node.span.start
        site = Site(
            position=position,
            name=node.name if node.name or node.span is None else name_of(node.span),
            line=line,
            operands=frozenset(operands - {position}),
            role=node.role,
            leaves_loop=node.leaves_loop,
            scope=node.scope and 1 + 2 * node.scope,  # The launch, then a repeat and a pass for each loop.
            related=tuple(dict.fromkeys(each for each in node.related if each != line)),
        )
        self._sites.append(site)

    @contextmanager
    def taking(self, positions: Collection[int], folder: Path) -> Iterator[dict[int, list[Tile]]]:
        tiles: dict[int, list[Tile]] = {}
        numbers = itertools.count()

        def take(launch: Launch) -> None:
            number, place = next(numbers), (launch.line, *launch.callers)
            graph = self._graphs[number] if positions and number < len(self._graphs) else {}
            chosen = {at: node for key, node in graph.items() if (at := self._positions.get((place, key))) in positions}
            path = folder / f"launch_{number + 1}_{launch.kernel.__name__}.py"
            for at, found in self._take(launch, chosen, path).items():  # type: ignore[arg-type]
                tiles.setdefault(at, []).extend(Tile((number, *tile.index), tile.values) for tile in found)

        with self._making(take):
            yield tiles

    def _take(self, launch: Launch, chosen: dict[int, Node], path: Path) -> dict[int, list[Tile]]:
        fits = {at: node for at, node in chosen.items() if all(math.prod(x.shape) <= MOST_ELEMENTS for x in node.slabs)}
        owners = {slab: at for at, node in fits.items() for slab in node.slabs}
        arguments = _arguments(launch)
        with untraced():
            before = {at: _array(arguments[node.name]) for at, node in chosen.items() if node.name}
            buffers = [_fresh(slab, launch.tensors[0].device) for slab in owners]
        if owners:
            words = {slab: f"{self._sites[at].name}, line {self._sites[at].line.line}" for slab, at in owners.items()}
            copy = replace(launch, kernel=copy_of(launch.kernel, words, path), tensors=[*buffers, *launch.tensors])
            self._launcher.observed(copy, Tracer(copy, list(owners), {str(path): launch.line.file}))
        else:
            self._launcher.observed(launch, lambda go: go())
        found: dict[int, list[Tile]] = {at: [] for at in (*owners.values(), *before)}
        with untraced():
            for (slab, at), buffer in zip(owners.items(), buffers, strict=True):
                found[at] += _tiles(slab, buffer.cpu(), is_repeated=any(each.repeats[-1] for each in chosen[at].slabs))
            for at, old in before.items():
                values = old if chosen[at].role is Role.INPUT else _array(arguments[chosen[at].name])
                if values.size and (values is old or not np.array_equal(values, old, equal_nan=True)):
                    found[at].append(Tile((), values))
        return {at: sorted(each, key=lambda tile: tile.index) for at, each in found.items()}

    @contextmanager
    def _making(self, launches: Callable[[Launch], None]) -> Iterator[None]:
        self._launcher.probe = launches
        try:
            yield
        finally:
            self._launcher.probe = None


def _arguments(launch: Launch) -> dict[str, Tensor]:
    return {each.name: x for each, x in zip(launch.kernel._cached_signature[0], launch.tensors, strict=True)}


def _array(tensor: Tensor) -> np.ndarray:
    return np.atleast_1d(tensor.detach().cpu().double().numpy().copy())


def _fresh(slab: Slab, device: torch.device) -> Tensor:
    dtype = _torch_dtype_from(getattr(pypto, slab.dtype))
    shape = (*slab.shape[:-1], slab.shape[-1] * dtype.itemsize)
    return torch.full(shape, _UNWRITTEN, dtype=torch.uint8, device=device).view(dtype)


def _tiles(slab: Slab, buffer: Tensor, *, is_repeated: bool) -> Iterator[Tile]:
    """`assemble` copies only the valid part of a tile, so the rest of its slot is as it was."""
    written = (buffer.view(torch.uint8).numpy().reshape(-1, *slab.tile, buffer.itemsize) != _UNWRITTEN).any(-1)
    for passes, values, mask in zip(
        np.ndindex(slab.passes), _array(buffer).reshape(written.shape), written, strict=True
    ):
        if mask.any():
            index = itertools.chain.from_iterable(zip(slab.repeats, passes, strict=False))
            yield Tile(
                (*index, *slab.repeats[-1:] * is_repeated),
                values[tuple(slice(each.max() + 1) for each in mask.nonzero())],
            )
