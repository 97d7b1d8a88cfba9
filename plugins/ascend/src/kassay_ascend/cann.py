"""Find the parts of CANN."""

import os
import shutil
from pathlib import Path

HOME = "ASCEND_HOME_PATH"
SQLITE = "DEVICE_VALIDATION_SQLITE_LIB_PATH"
RUNTIME = "libascendcl.so"


def toolkit(variable: str = HOME) -> Path | None:
    return Path(home).absolute() if (home := os.environ.get(variable)) else None


def has_driver() -> bool:
    return Path("/dev/davinci_manager").exists()


def why_no_runtime(variable: str = HOME) -> str:
    if (home := toolkit(variable)) is None:
        return f"{variable} is not set. Source CANN's set_env.sh."
    return "" if (home / "lib64" / RUNTIME).is_file() else f"{variable} is {home}, which has no lib64/{RUNTIME}."


def find_profiler(name: str = "msprof", variable: str = HOME) -> str | None:
    home = toolkit(variable)
    folders = [] if home is None else [str(home / "tools" / "profiler" / "bin"), str(home / "bin")]
    return shutil.which(name, path=os.pathsep.join([*folders, *os.get_exec_path()]))


def environment(variable: str = HOME, *, with_sqlite: bool = False) -> dict[str, str]:
    """For a child process. The profiler's exporter needs a libsqlite3.so, which many systems lack by that name."""
    found, folders = dict(os.environ), [os.environ.get("LD_LIBRARY_PATH", "")]
    if (home := toolkit(variable)) is not None:
        found[HOME] = str(home)
        folders.append(str(home / "lib64"))  # Last, so that a build of Autofuse from source still comes first.
    if with_sqlite and found.get(SQLITE):
        sqlite = Path(found[SQLITE]).absolute()
        folders.insert(0, str(sqlite.parent if sqlite.is_file() else sqlite))
    return found | {"LD_LIBRARY_PATH": os.pathsep.join(filter(None, folders))}
