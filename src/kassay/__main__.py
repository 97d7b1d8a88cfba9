"""`python -m kassay` is the `kassay` command."""

from kassay.cli import main

main()
