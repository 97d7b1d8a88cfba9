"""Whatever the user's code does to its process, the command gives a verdict and leaves nothing behind."""

import psutil
import pytest

from kassay.results import Verdict


@pytest.mark.parametrize(
    ("statement", "kind", "words"),
    [
        ("ctypes.string_at(0)", "crash", "SIGSEGV"),
        ("os.abort()", "crash", "SIGABRT"),
        ("os._exit(0)", "crash", "exit status 0"),
        ("os.killpg(0, 9)", "crash", "SIGKILL"),
        ("sys.exit(0)", "exception", "SystemExit"),
        ("raise KeyboardInterrupt", "exception", "KeyboardInterrupt"),
        ("input()", "exception", "EOFError"),
        ("custom_op(x)", "exception", "RecursionError"),
        ("while True: print('noise' * 1000)", "timeout", "timed out after 2 s"),
        ("signal.signal(signal.SIGTERM, signal.SIG_IGN); time.sleep(1000)", "timeout", "timed out"),
    ],
)
def test_a_lost_case_is_an_error_and_the_next_still_runs(check, marked, statement, kind, words):
    result = check(
        f"""
        import ctypes, os, signal, sys, time
        def custom_op(x):
            if x.shape[1] == 32:
                {statement}  # here
            return x * 2
        """,
        timeout=2 if kind == "timeout" else 60,
    )
    assert [case.verdict for case in result.cases] == [Verdict.ERROR, Verdict.PASSED]
    finding = result.findings[0]
    assert (finding.kind, finding.case["WIDTH"], result.exit_code) == (kind, 32, 4)
    assert words in finding.message
    assert finding.message.startswith("The custom op")
    if "os._exit" not in statement and "killpg" not in statement:
        assert marked()[0] in [suspect.line for suspect in finding.suspects]


def test_a_crash_in_the_golden_is_put_down_to_the_golden(check):
    result = check("""
        import os
        def golden(x):
            print("about to give up")
            os._exit(3)
        def custom_op(x):
            return x * 2
        """)
    (finding,) = result.findings
    assert finding.message.startswith("The golden ended the process with exit status 3")
    assert "about to give up" in finding.message


def test_a_crash_on_import_is_an_error(check):
    result = check("import os\nos.abort()")
    assert (result.exit_code, result.platform) == (4, None)


def test_children_are_ended_even_if_they_leave_the_session(check, tmp_path):
    pids = tmp_path / "pids"
    result = check(f"""
        import subprocess
        def custom_op(x):
            subprocess.run("sleep 1000 & echo $! >> '{pids}'", shell=True, start_new_session=True)
            return x * 2
        """)
    assert result.verdict is Verdict.PASSED
    started = [int(line) for line in pids.read_text().split()]
    assert started
    assert not any(map(psutil.pid_exists, started))


def test_closing_standard_output_does_no_harm(check):
    result = check("""
        import sys
        def custom_op(x):
            sys.stdout.close()
            return x * 2
        """)
    assert result.verdict is Verdict.PASSED


def test_the_gravest_case_decides(check):
    result = check("""
        def custom_op(x):
            assert x.shape[1] != 32, "too narrow"
            return x * 3
        """)
    assert [finding.verdict for finding in result.findings] == [Verdict.WRONG, Verdict.ERROR]
    assert result.exit_code == 5
