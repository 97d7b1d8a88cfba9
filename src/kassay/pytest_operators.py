"""Operator files as pytest's tests: one for each declared case, and one for the generated cases.

They run in workers of one fork server, so torch is imported once, and never into pytest's own process.
"""

import glob
import re
import warnings
from collections.abc import Generator, Iterator
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import pytest

from kassay.errors import KassayError, Mismatch, UsageError
from kassay.render import github
from kassay.render.excerpts import with_sources
from kassay.render.tables import case_name, plain
from kassay.render.terminal import render
from kassay.results import Verdict
from kassay.workflows.check.isolated import SERVICE, IsolatedExaminer
from kassay.workflows.check.options import CheckOptions
from kassay.workflows.check.stages import check_file
from kassay.workflows.execute.journal import outside_the_program
from kassay.workflows.processes.workers import ForkServer

_SETTINGS = ("device", "target", "seed", "timeout", "strict")
_SIGNS = re.compile(rb"\b(make_cases|custom_op|build_plan)\b")
"""A file with none of these names is a helper, unless it is asked for by its own name."""
_ANNOTATIONS = "kassay_annotations"


class FragileWarning(UserWarning):
    """The operator is right as declared, and not beyond that."""


class Operators:
    """The plug-in that is registered when operator files are asked for."""

    def __init__(self, config: pytest.Config) -> None:
        given = {name: value for name in _SETTINGS if (value := config.getoption(f"kassay_{name}")) is not None}
        try:
            self.options = CheckOptions(**given)
        except UsageError as error:
            raise pytest.UsageError(str(error)) from None
        flagged = config.getoption("kassay_operators")
        root = config.invocation_params.dir if flagged else config.rootpath
        self._files = {file for each in flagged or config.getini("kassay_operators") for file in _matches(each, root)}
        self._resources = ExitStack()
        config.add_cleanup(self._resources.close)
        config.addinivalue_line("markers", "kassay: a case of an operator file")
        # Pytest walks only its arguments or `testpaths`, and a file outside those must not go unchecked unseen.
        if flagged or config.args_source is not pytest.Config.ArgsSource.ARGS:
            walked = [(config.invocation_params.dir / each.partition("::")[0]).resolve() for each in config.args]
            config.args += [str(x) for x in sorted(self._files) if not any(map(x.is_relative_to, walked))]

    @cached_property
    def server(self) -> ForkServer:
        with outside_the_program():  # Under --kassay, where a worker would pretend its GPU twice.
            return self._resources.enter_context(ForkServer(SERVICE))

    @pytest.hookimpl(wrapper=True)
    def pytest_collect_file(self, file_path: Path, parent: pytest.Collector) -> Generator[None, Any, Any]:
        """In place of the collectors that would import the file here, unless it has tests of its own."""
        others = yield
        if file_path.resolve() not in self._files:
            return others
        return [
            OperatorFile.from_parent(parent, path=file_path, operators=self),
            *(others if _has_tests(file_path) else ()),
        ]

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(self, item: pytest.Item) -> Generator[None, Any, Any]:
        """A report's attributes reach the controller of pytest-xdist."""
        report = yield
        if isinstance(item, CaseTest) and report.when == "call":
            setattr(report, _ANNOTATIONS, item.annotations)
        return report

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        reports = (report for group in terminalreporter.stats.values() for report in group)
        for line in dict.fromkeys(line for report in reports for line in getattr(report, _ANNOTATIONS, ())):
            terminalreporter.line(line)


def _matches(pattern: str, root: Path) -> list[Path]:
    if (root / pattern).is_file():
        return [(root / pattern).resolve()]
    places = [root / pattern] if (root / pattern).is_dir() else glob.glob(pattern, root_dir=root, recursive=True)
    found = (
        file for each in places for file in ((root / each).rglob("*.py") if (root / each).is_dir() else [root / each])
    )
    files = [x.resolve() for x in found if x.suffix == ".py" and x.is_file() and _is_operator_file(x)]
    if not files:
        raise pytest.UsageError(f"There is no operator file at {pattern} in {root}.")
    return files


def _is_operator_file(path: Path) -> bool:
    is_suite = path.name == "conftest.py" or (path.name.startswith("test_") and _has_tests(path))
    return not is_suite and bool(_SIGNS.search(path.read_bytes()))


def _has_tests(path: Path) -> bool:
    return bool(re.search(rb"^(def test|class Test)", path.read_bytes(), re.MULTILINE))


class OperatorFile(pytest.File):
    def __init__(self, *, operators: Operators, **settings: Any) -> None:
        super().__init__(**settings)
        self.operators, self.has_failed = operators, False

    def collect(self) -> Iterator[pytest.Item]:
        try:
            with closing(IsolatedExaminer(self.operators.server, self.path, self.operators.options)) as examiner:
                cases = examiner.outline().cases
        except KassayError as error:
            # One test fails, where an error of collection would stop all the others.
            yield CaseTest.from_parent(self, name="load", trouble=error)
            return
        names = [plain(case_name(case.labels)).plain.replace("::", ":") for case in cases]
        for number, name in enumerate(names, 1):
            unique = name if name and names.count(name) == 1 else f"{name} #{number}".lstrip()
            yield CaseTest.from_parent(self, name=f"case[{unique.replace(' ', ',')}]", only=(str(number),))
        yield CaseTest.from_parent(self, name="generated")


class CaseTest(pytest.Item):
    """With no `only` it is the whole of `kassay check`, which also sees what one case leaves behind for the next."""

    def __init__(self, *, only: tuple[str, ...] = (), trouble: KassayError | None = None, **settings: Any) -> None:
        super().__init__(**settings)
        self._only, self._trouble = only, trouble
        self.annotations: list[str] = []
        self.add_marker("kassay")

    def runtest(self) -> None:
        file = self.parent
        assert isinstance(file, OperatorFile)
        if self._trouble is not None:
            raise self._trouble
        if file.has_failed and not self._only:
            pytest.skip("the declared cases must pass first")
        here = self.config.invocation_params.dir
        path = self.path.relative_to(here) if self.path.is_relative_to(here) and Path.cwd() == here else self.path
        options = replace(file.operators.options, only=self._only)
        result = with_sources(check_file(path, options, server=file.operators.server))
        is_right = all(case.verdict is Verdict.PASSED for case in result.cases)
        if self._only and result.cases and is_right and not result and result.findings[0].kind == "nothing-compared":
            pytest.skip("its result has no elements")  # If that is so of all cases, the last test fails.
        if github.is_running():
            self.annotations = list(github.annotations(result, self.path))
        if result.platform is not None:
            self.user_properties.append(("executed_on", result.platform.executed_on))
        text = render(result).plain
        if not result:
            file.has_failed = True
            raise Mismatch(text, result)
        if result.verdict is Verdict.FRAGILE:
            warnings.warn_explicit(text, FragileWarning, str(self.path), 1)
        self.add_report_section("call", "kassay", text)

    def repr_failure(self, excinfo: pytest.ExceptionInfo[BaseException], style: Any = None) -> Any:
        if isinstance(excinfo.value, KassayError):
            return str(excinfo.value)
        return super().repr_failure(excinfo, style)

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0, f"{self.path.stem} {self.name}"
