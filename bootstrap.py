"""Run a command in .venv, which is first made and filled from requirements.txt if it is missing or out of date.

python3 bootstrap.py kassay check examples/softmax.py
python3 bootstrap.py pytest
"""

import hashlib
import os
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent
ENVIRONMENT = ROOT / ".venv"
PROGRAMS = ENVIRONMENT / "bin"
PACKAGES = (".", "./plugins/ascend")


def install() -> None:
    names = ("requirements.txt", *(f"{package}/pyproject.toml" for package in PACKAGES))
    recipe = b"".join((ROOT / name).read_bytes() for name in names)
    wanted = hashlib.sha256(recipe + os.fsencode(ROOT)).hexdigest()
    stamp = ENVIRONMENT / "installed"
    if stamp.exists() and stamp.read_text() == wanted:
        return
    print(f"Installing kassay and its pinned dependencies in {ENVIRONMENT}", file=sys.stderr)
    venv.create(ENVIRONMENT, with_pip=True, symlinks=True)
    pip = [str(PROGRAMS / "python"), "-m", "pip", "install", "-r", "requirements.txt"]
    pip += [word for package in PACKAGES for word in ("-e", package)]
    if subprocess.run(pip, cwd=ROOT, stdout=sys.stderr).returncode:
        sys.exit("The installation failed; pip's message is above.")
    stamp.write_text(wanted)


def main(command: list[str]) -> None:
    if not command:
        sys.exit(__doc__)
    if sys.version_info < (3, 11):  # noqa: UP036
        sys.exit(f"kassay needs Python 3.11 or newer, and this is {sys.version.split()[0]}.")
    install()
    os.environ["PATH"] = f"{PROGRAMS}{os.pathsep}{os.environ.get('PATH', os.defpath)}"
    try:
        os.execvp(command[0], command)
    except OSError as error:
        sys.exit(f"Cannot run {command[0]}: {error.strerror}")


if __name__ == "__main__":
    main(sys.argv[1:])
