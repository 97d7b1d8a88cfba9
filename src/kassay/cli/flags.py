"""The arguments and options that mean the same in every command."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

OperatorFile = Annotated[Path, Argument(metavar="FILE", help="The operator file.")]
Device = Annotated[str, Option(metavar="auto|cpu|cuda", help="Where to run. cpu is the engine.")]
Target = Annotated[str, Option(metavar="GPU", help="The GPU that the engine pretends to be.")]
Json = Annotated[Path | None, Option(metavar="PATH", help="Also write the result as JSON.")]
Html = Annotated[Path | None, Option(metavar="PATH", help="Also write a report: one HTML file that works offline.")]
Junit = Annotated[Path | None, Option(metavar="PATH", help="Also write the result as JUnit XML, for CI.")]
Seed = Annotated[int, Option(help="The seed of the random inputs.")]
Timeout = Annotated[float, Option(metavar="SECONDS", help="The time limit for each run of a side in a case.")]
Atol = Annotated[float | None, Option(help="An absolute tolerance, in place of the calibrated rule.")]
Rtol = Annotated[float | None, Option(help="A relative tolerance, in place of the calibrated rule.")]
Only = Annotated[
    list[str] | None, Option(metavar="N=100", help="Run only the declared cases with this label, or this number.")
]
DeclaredOnly = Annotated[bool, Option("--declared-only", help="Check no generated cases.")]
Strict = Annotated[bool, Option("--strict", help="Exit 5 on a fragile verdict.")]
SaveFailure = Annotated[
    Path | None, Option(metavar="DIR", help="Save the inputs and both outputs of each failing case.")
]
ShowOutput = Annotated[bool, Option("--show-output", help="Pass on what the file prints, to stderr.")]
