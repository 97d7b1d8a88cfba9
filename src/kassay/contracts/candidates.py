"""What a failing kernel may compute in place of its contract: neighbouring conventions and known mistakes."""

import tomllib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from importlib import import_module, resources
from typing import Any

from kassay.contracts.conventions import Neighbour, changed, neighbours
from kassay.contracts.goldens.base import Golden, Setting
from kassay.contracts.slips.register import SLIPS, Slip
from kassay.contracts.specification import Contract


@dataclass(frozen=True)
class Candidate:
    """A contract with one difference, or two."""

    spec: Contract
    causes: tuple[Neighbour | Slip, ...] = ()

    @property
    def slips(self) -> list[Slip]:
        return [cause for cause in self.causes if isinstance(cause, Slip)]

    @property
    def redraws(self) -> bool:
        return any(isinstance(cause, Neighbour) and cause.redraws for cause in self.causes)

    def settings(self, tiles: Sequence[int]) -> list[Setting]:
        """Two mistakes share one setting, so it comes from the one that has more."""
        return max((list(each.settings(tiles)) for each in self.slips), key=len, default=[Setting()])

    def golden(self, setting: Setting) -> Golden[Any]:
        plain = type(self.spec.reference())
        bases = [each.golden for each in self.slips]
        golden = type("Mistaken", (*bases, plain), {})(self.spec) if bases else plain(self.spec)
        golden.setting = setting
        return golden

    def further(self) -> Iterator["Candidate"]:
        """Each with one more difference, the most definite first."""
        taken = {cause.option for cause in self.causes if isinstance(cause, Neighbour)}
        for neighbour in neighbours(self.spec):
            if neighbour.option not in taken and (spec := changed(self.spec, {neighbour.option: neighbour.value})):
                yield Candidate(spec, (*self.causes, neighbour))
        plain = type(self.spec.reference())
        for each in sorted(all_slips(), key=lambda each: (each.vague, len(list(each.settings([1, 2]))))):
            host = next(base for base in each.golden.__mro__ if ".goldens." in base.__module__)
            matters = not each.needs or any(getattr(self.spec, option, None) for option in each.needs)
            if issubclass(plain, host) and matters and each not in self.causes:
                yield Candidate(self.spec, (*self.causes, each))


def all_slips() -> list[Slip]:
    for module in ("softmax", "attention", "products", "rows"):
        import_module(f"kassay.contracts.slips.{module}")
    return SLIPS


@cache
def titles() -> dict[str, str]:
    text = (resources.files("kassay.contracts") / "mistakes.toml").read_text(encoding="utf-8")
    return {name: entry["title"] for name, entry in tomllib.loads(text).items()}
