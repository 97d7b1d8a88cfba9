import subprocess
import sys

from typer.testing import CliRunner

from kassay.cli import app
from kassay.explanations import all_entries


def test_with_no_name_all_are_listed():
    run = CliRunner().invoke(app, ["explain"])
    listed = {line.split()[0] for line in run.output.splitlines() if line.startswith("  ")}
    assert run.exit_code == 0 and listed == {entry.name for entry in all_entries()}


def test_every_word_of_every_entry_is_printed_as_it_stands():
    for entry in all_entries():
        run = CliRunner().invoke(app, ["explain", entry.name])
        whole = f"{entry.name}: {entry.title} Cause {entry.cause} Example {entry.example} Fix {entry.fix}"
        assert run.exit_code == 0 and run.output.split() == whole.split()


def test_code_keeps_its_lines():
    assert "\n          kernel[grid](x, out)\n" in CliRunner().invoke(app, ["explain", "side", "stream"]).output


def test_an_unknown_name_exits_2():
    run = subprocess.run([sys.executable, "-m", "kassay", "explain", "dedlock"], capture_output=True, text=True)
    assert (run.returncode, run.stdout) == (2, "") and "deadlock" in run.stderr and "Traceback" not in run.stderr
