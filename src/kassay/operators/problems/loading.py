"""Tell which format a command's files are in, and load them."""

from pathlib import Path

from kassay.errors import UsageError
from kassay.operators.problems.constants import Source
from kassay.operators.problems.kernelbench import load_kernelbench
from kassay.operators.problems.problem import Problem, Setting


def load_problem(path: Path, answer: Path | None, workloads: Path | None, setting: Setting) -> Problem | None:
    """None if `path` is an operator file."""
    if path.is_dir() or path.suffix == ".json":
        from kassay.operators.problems.definitions import load_definition  # It loads pydantic.
        from kassay.operators.problems.files import find_files

        return load_definition(find_files(path, answer, workloads), setting)
    if workloads is not None:
        raise UsageError(f"--workloads goes with a definition in JSON, and {path.name} is not one.")
    problem = Source(path)
    if answer is not None:
        return load_kernelbench(problem, problem if answer == path else Source(answer), setting)
    if not problem.defines("make_cases") and (problem.defines("get_inputs") or problem.defines("ModelNew")):
        return load_kernelbench(problem, problem, setting)
    return None
