"""`pytest --kassay`: tests written for a GPU run on the CPU engine, and a faulty launch fails its test.
`pytest --kassay-operators GLOB` makes tests of operator files.

Pytest loads this module on every run, so it imports the rest of kassay only when it has work to do.
"""

import importlib
import sys
from collections.abc import Generator
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from kassay.workflows.execute.journal import Journal
    from kassay.workflows.execute.stages import Execution

_HOSTING = "kassay.workflows.execute.hosting"
_JOURNAL: "pytest.StashKey[Journal]" = pytest.StashKey()
_EXECUTION: "pytest.StashKey[Execution]" = pytest.StashKey()


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("kassay")
    group.addoption("--kassay", action="store_true", help="Pretend a GPU, and run Triton kernels on the CPU engine.")
    group.addoption("--kassay-target", metavar="GPU", help="The GPU to pretend, such as sm_80.")
    group.addoption(
        "--kassay-operators",
        metavar="GLOB",
        action="append",
        default=[],
        help="Operator files, or a folder of them, to check as tests: one for each case.",
    )
    group.addoption("--kassay-device", metavar="auto|cpu|cuda", help="Where operator files run. cpu is the engine.")
    group.addoption("--kassay-seed", type=int, metavar="N", help="The seed of their random inputs.")
    group.addoption("--kassay-timeout", type=float, metavar="SECONDS", help="The time limit for each run of a side.")
    group.addoption("--kassay-strict", action="store_true", default=None, help="Fail on a fragile verdict.")
    parser.addini("kassay_operators", "The default of --kassay-operators, from the root folder.", type="args")


def pytest_configure(config: pytest.Config) -> None:
    if config.getoption("kassay_operators") or config.getini("kassay_operators"):
        from kassay.pytest_operators import Operators

        config.pluginmanager.register(Operators(config), "kassay-operators")
        return
    for name in ("device", "seed", "timeout", "strict"):
        if config.getoption(f"kassay_{name}") is not None:
            raise pytest.UsageError(f"--kassay-{name} needs --kassay-operators.")
    if config.getoption("kassay_target") and not config.getoption("kassay"):
        raise pytest.UsageError("--kassay-target needs --kassay or --kassay-operators.")


@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    options = early_config.known_args_namespace
    if not options.kassay:
        return
    from kassay.errors import UsageError
    from kassay.targets import DEFAULT_TARGET, find_target
    from kassay.workflows.execute.journal import Journal, new_journal

    if Journal.inherited() is not None:  # A worker of pytest-xdist, or pytest under `kassay exec`.
        importlib.import_module("torch")
        return
    try:
        target = find_target(options.kassay_target or DEFAULT_TARGET.name)
    except UsageError as error:
        raise pytest.UsageError(str(error)) from None
    stack = ExitStack()
    early_config.add_cleanup(stack.close)
    journal = early_config.stash[_JOURNAL] = stack.enter_context(new_journal(target))
    environment = stack.enter_context(pytest.MonkeyPatch.context())
    for name, value in journal.environment().items():
        environment.setenv(name, value)
    stack.enter_context(importlib.import_module(_HOSTING).hosting(journal))


def _host() -> Any:
    """None unless this process runs under `--kassay` or `kassay exec`."""
    hosts = getattr(sys.modules.get(_HOSTING), "HOSTS", None)
    return hosts[-1] if hosts else None


def pytest_collection_finish() -> None:
    if (host := _host()) is not None:
        host.take_findings()  # A launch at import is no test's fault. The summary shows it.
        for name, module in list(sys.modules.items()):
            if name.startswith(("kassay.pretend", "kassay.tracing", "kassay.engine")):
                vars(module)["__tracebackhide__"] = True


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport() -> Generator[None, pytest.TestReport, pytest.TestReport]:
    """A fault fails the test even if the test caught the exception, or was expected to fail."""
    report = yield
    findings = [] if (host := _host()) is None else host.take_findings()
    if faults := [finding for finding in findings if finding.verdict.exit_code()]:
        from kassay.render.terminal import render_finding

        text = "\n".join(line.plain for fault in faults for line in render_finding(fault))
        if report.failed:
            report.sections.append(("kassay", text))
        else:
            report.outcome, report.longrepr = "failed", text
            vars(report).pop("wasxfail", None)
    return report


@pytest.hookimpl(trylast=True)
def pytest_sessionfinish(session: pytest.Session) -> None:
    if (journal := session.config.stash.get(_JOURNAL, None)) is None or session.config.option.collectonly:
        return
    from kassay.workflows.execute.stages import summarise

    _host().report()
    execution = session.config.stash[_EXECUTION] = summarise("pytest", journal, int(session.exitstatus))
    if execution.exit_code and not session.exitstatus:  # The fault was at import, or in a subprocess.
        session.exitstatus = pytest.ExitCode.TESTS_FAILED


def pytest_terminal_summary(terminalreporter: Any, config: pytest.Config) -> None:
    if (execution := config.stash.get(_EXECUTION, None)) is not None:
        from kassay.render.program import render_program

        terminalreporter.section("kassay")
        terminalreporter.line(render_program(execution, execution.launches).plain)
