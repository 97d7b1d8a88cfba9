"""Every exception that kassay raises on purpose. All of them survive pickling."""

from kassay.results import Finding, Result, SourceLine, Verdict


class KassayError(Exception):
    """The base of kassay's exceptions. Its message is for the user, and needs no traceback."""


class UsageError(KassayError):
    """An invalid file, option or argument."""


class NoPayloadForm(KassayError):
    """A torch op cannot run on FpSan's payloads."""

    def __init__(self, op: str) -> None:
        super().__init__(op)
        self.op = op

    def __str__(self) -> str:
        return f"The torch op {self.op} has no form on FpSan's payloads. Do it outside the block."


class KernelError(KassayError):
    """A launch on the engine could not finish, or broke a safety rule."""

    def __init__(self, finding: Finding) -> None:
        super().__init__(finding)
        self.finding = finding

    def __str__(self) -> str:
        return self.finding.message

    @classmethod
    def unsupported(cls, line: SourceLine, what: str) -> "KernelError":
        message = f"{line} uses {what}, which the CPU engine does not support. Check this kernel on a GPU."
        return cls(Finding(kind="unsupported", verdict=Verdict.UNCHECKED, message=message, suspects=(line,)))


class _StageError(KassayError):
    """A finding that ended a stage."""

    def __init__(self, finding: Finding, stage: str) -> None:
        super().__init__(finding, stage)
        self.finding = finding
        self.stage = stage

    def __str__(self) -> str:
        return self.finding.message


class CaseFailed(_StageError):
    """The user's code stopped a case before anything could be compared."""


class WorkerLost(CaseFailed):
    """A worker process crashed, exited or ran out of time."""

    def __init__(self, finding: Finding, stage: str, waiting: bool = False) -> None:
        super().__init__(finding, stage)
        self.waiting = waiting
        """Whether it was waiting for another rank."""


class OutOfStep(_StageError):
    """This rank cannot go on with the others, so all must be started anew."""


class Mismatch(KassayError, AssertionError):
    """What `assert_matches` raises."""

    def __init__(self, text: str, result: Result) -> None:
        super().__init__(text, result)
        self.result = result

    def __str__(self) -> str:
        return self.args[0]


class ContractError(UsageError):
    """A case contract cannot be read or carried out. `code` and `stage` go into its report."""

    def __init__(self, code: str, message: str, stage: str = "contract") -> None:
        super().__init__(code, message, stage)
        self.code = code
        self.stage = stage

    def __str__(self) -> str:
        return self.args[1]
