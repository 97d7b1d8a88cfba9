from typer.testing import CliRunner

from kassay.cases.support import Status
from kassay.cli import app
from kassay.workflows.doctor import stages as doctor
from kassay.workflows.doctor.installing import requirement


def test_the_engine_passes_its_self_test():
    done = CliRunner().invoke(app, ["doctor"])
    assert "PASSED   device cpu: (cpu-engine" in done.output
    assert "device cuda" in done.output


def test_each_thing_that_is_missing_comes_with_a_command(monkeypatch):
    monkeypatch.setattr(doctor, "find_spec", lambda _: None)
    monkeypatch.setenv("PATH", "")
    found = {each.subject: each for each in doctor.inventory()}
    assert {each.status for each in found.values()} == {Status.SKIPPED}
    for subject, words in {"triton": "[triton]", "ray": "[ray]", "plug-in": "plugins/ascend", "g++": "apt-get"}.items():
        assert words in found[subject].words


def test_a_triton_that_the_engine_does_not_know_fails(monkeypatch):
    monkeypatch.setattr(doctor, "version", lambda _: "3.12.0")
    assert next(doctor.inventory()).status is Status.FAILED


def test_a_command_never_names_a_package_index(tmp_path):
    assert requirement({"url": tmp_path.as_uri(), "dir_info": {"editable": True}}, "ray", "") == [
        "-e",
        f"{tmp_path}[ray]",
    ]
    assert requirement({}, "", "ascend") == ["PATH/TO/kassay/plugins/ascend"]
