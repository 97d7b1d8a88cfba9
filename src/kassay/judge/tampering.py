"""Keep what the user's code does to torch's own functions away from the golden and the comparison."""

import inspect
from operator import is_

import torch

_OWNERS = (torch, torch.Tensor, torch.nn.functional, torch.linalg, torch.special)


class TorchFunctions:
    """Torch's functions as they are when this is made."""

    def __init__(self) -> None:
        self._originals = {owner: _functions(owner) for owner in _OWNERS}
        self._replacements: dict[tuple[object, str], object] = {}
        self._sound = {owner: list(vars(owner).values()) for owner in _OWNERS}
        """All that each held when it was last looked through. This is asked hundreds of times in a check."""

    def restore(self) -> None:
        """Put back any that have been replaced, and remember the replacements."""
        for owner, originals in self._originals.items():
            if len(vars(owner)) == len(self._sound[owner]) and all(map(is_, vars(owner).values(), self._sound[owner])):
                continue
            for name, value in list(vars(owner).items()):
                if originals.get(name, value) is not value:
                    self._replacements[owner, name] = value
                    setattr(owner, name, originals[name])
            self._sound[owner] = list(vars(owner).values())

    def replace_again(self) -> None:
        """The op itself may depend on its replacements."""
        for (owner, name), replacement in self._replacements.items():
            setattr(owner, name, replacement)


def _functions(owner: object) -> dict[str, object]:
    layers = reversed(owner.__mro__) if isinstance(owner, type) else (owner,)
    return {name: value for layer in layers for name, value in vars(layer).items() if inspect.isroutine(value)}
