"""Both packages as users get them: built and installed with no network, on this environment's torch."""

import json
import os
import shlex
import shutil
import site
import subprocess
import sys
import venv
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PIP = [sys.executable, "-m", "pip", "--disable-pip-version-check"]
OFFLINE = ["--quiet", "--no-deps", "--no-index", "--no-build-isolation", "--no-cache-dir"]
CLEAN = {name: value for name, value in os.environ.items() if name != "PYTHONPATH" and not name.startswith("GIT_")}


def run(*command, cwd):
    done = subprocess.run(command, cwd=cwd, env=CLEAN, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The working tree, with whatever is not committed yet."""
    copy = tmp_path_factory.mktemp("repository")
    for name in ("src", "plugins"):
        shutil.copytree(ROOT / name, copy / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(ROOT / name, copy)
    settings = ["-c", "user.name=test", "-c", "user.email=test@example.invalid", "-c", "commit.gpgsign=false"]
    for command in (["init"], ["add", "."], [*settings, "commit", "-m", "The working tree"]):
        run("git", *command, cwd=copy)
    return copy


def install(folder, *requirements):
    """Into a new environment that sees the libraries of this one, but not the checkout."""
    venv.create(folder / "env", symlinks=True)
    packages = next(folder.glob("env/lib/python*/site-packages"))
    (packages / "libraries.pth").write_text("\n".join(site.getsitepackages()))
    run(
        folder / "env/bin/python",
        *PIP[1:],
        "install",
        *OFFLINE,
        "--ignore-installed",
        "--no-compile",
        *requirements,
        cwd=folder,
    )
    found = run(
        folder / "env/bin/python",
        "-c",
        "import kassay_ascend, kassay; print(*kassay.__path__, *kassay_ascend.__path__, sep='\\n')",
        cwd=folder,
    )
    assert [Path(line).parent for line in found.splitlines()] == [packages] * 2
    return packages


def check_an_example(folder):
    shutil.copy(ROOT / "examples" / "softmax.py", folder)
    run(folder / "env/bin/kassay", "check", "softmax.py", "--declared-only", "--json", "result.json", cwd=folder)
    assert json.loads((folder / "result.json").read_text())["verdict"] == "passed"


def test_wheels_hold_every_file_and_run_a_check(repository, tmp_path):
    run(*PIP, "wheel", *OFFLINE, repository, repository / "plugins/ascend", cwd=tmp_path)
    packages = install(tmp_path, *tmp_path.glob("*.whl"))
    for source in (repository / "src", repository / "plugins/ascend/src"):
        for file in filter(Path.is_file, source.rglob("*")):
            installed = packages / file.relative_to(source)
            assert (installed.read_bytes(), os.access(installed, os.X_OK)) == (
                file.read_bytes(),
                os.access(file, os.X_OK),
            )
    check_an_example(tmp_path)


def test_a_git_url_installs_both_and_is_offered_for_the_extras(repository, tmp_path):
    url = f"git+{repository.as_uri()}"
    install(tmp_path, url, f"{url}#subdirectory=plugins/ascend")
    check_an_example(tmp_path)
    asking = "from kassay.workflows.doctor.installing import install_command; print(install_command('ray'))"
    command = shlex.split(run(tmp_path / "env/bin/python", "-c", asking, cwd=tmp_path))
    assert command[-1].startswith("kassay[ray] @ git+file:")
    run(*command, *OFFLINE, "--dry-run", "--ignore-installed", cwd=tmp_path)
