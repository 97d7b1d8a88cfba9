"""The arguments and options of a check, which `check`, `bench` and `sweep` share."""

import functools
import inspect
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from kassay.cli import flags
from kassay.cli.ranks import NumCards, count_ranks
from kassay.errors import UsageError
from kassay.judge.cases import Variation
from kassay.workflows.check.options import CheckOptions
from kassay.workflows.processes.torchrun import Job

Command = Callable[..., None]
Subject = Annotated[
    Path,
    Argument(metavar="FILE", help="An operator file, or a KernelBench, flashinfer-bench or SOL-ExecBench problem."),
]
_DEFAULTS = CheckOptions()


@dataclass(frozen=True, kw_only=True)
class CheckFlags:
    """As they were typed. Each field is a parameter of the command."""

    answer: Annotated[Path | None, Argument(metavar="[ANSWER]", help="The problem's answer or solution.")] = None
    device: flags.Device = _DEFAULTS.device
    target: flags.Target = _DEFAULTS.target
    num_cards: NumCards = None
    seed: flags.Seed = _DEFAULTS.seed
    timeout: flags.Timeout = _DEFAULTS.timeout
    atol: flags.Atol = None
    rtol: flags.Rtol = None
    only: flags.Only = None
    variation: Annotated[
        str | None, Option(metavar="CHANGES", help="Run one generated case, such as N=65,layout=padded.")
    ] = None
    declared_only: flags.DeclaredOnly = False
    strict: flags.Strict = False
    save_failure: flags.SaveFailure = None
    workloads: Annotated[
        Path | None, Option(metavar="JSONL", help="A definition's workloads, if they are not beside it.")
    ] = None
    max_elements: Annotated[
        int | None, Option(metavar="N", help="Shrink a problem only if it has more elements than this.")
    ] = None

    def files(self, file: Path) -> list[Path]:
        """Those that the check reads, the answer last."""
        return [each for each in (file, self.workloads, self.answer) if each is not None]

    def options(self, job: Job | None = None) -> CheckOptions:
        fields: dict[str, Any] = vars(self) | {
            "only": tuple(self.only or ()),
            "variation": None if self.variation is None else Variation.parse(self.variation),
            "save_failure": self.save_failure and make_folder(self.save_failure),
            "num_cards": count_ranks(self.num_cards, job),
        }
        return CheckOptions(**fields)


def with_check_flags(*left_out: str) -> Callable[[Command], Command]:
    """Give a command the fields of `CheckFlags` as parameters, which reach it as its keyword argument `given`."""
    shared = {name: each for name, each in inspect.signature(CheckFlags).parameters.items() if name not in left_out}

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def run(**arguments: Any) -> None:
            command(given=CheckFlags(**{name: arguments.pop(name) for name in shared}), **arguments)

        own = [each for name, each in inspect.signature(command).parameters.items() if name != "given"]
        parameters = [each.replace(kind=each.KEYWORD_ONLY) for each in (*own, *shared.values())]
        run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        run.__annotations__ = {each.name: each.annotation for each in parameters}
        return run

    return decorate


def make_folder(path: Path) -> Path:
    try:
        path.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise UsageError(f"Cannot make the folder {path}: {error.strerror}.") from error
    return path
