from typer.testing import CliRunner

from kassay.cli import app


def test_the_engine_passes_its_self_test():
    done = CliRunner().invoke(app, ["doctor"])
    assert "PASSED   device cpu: (cpu-engine" in done.output
    assert "device cuda" in done.output
