"""`kassay check`."""


def check() -> None:
    """Compare an operator with its golden."""
