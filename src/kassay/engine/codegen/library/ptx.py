"""Inline PTX."""

from collections.abc import Callable

from kassay.engine.codegen.emit import Vec


def find_assembly(text: str, constraints: str) -> Callable[[list[Vec]], list[Vec]] | None:
    return None
