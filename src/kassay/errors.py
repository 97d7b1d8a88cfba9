"""Every exception that kassay raises on purpose. All of them survive pickling."""

from kassay.results import Finding


class KassayError(Exception):
    """The base of kassay's exceptions. Its message is for the user, and needs no traceback."""


class UsageError(KassayError):
    """An invalid file, option or argument."""


class KernelError(KassayError):
    """A launch on the engine could not finish, or broke a safety rule."""

    def __init__(self, finding: Finding) -> None:
        super().__init__(finding)
        self.finding = finding

    def __str__(self) -> str:
        return self.finding.message
