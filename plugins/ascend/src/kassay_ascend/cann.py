"""Find the parts of CANN."""

import os
import shutil
from collections.abc import Sequence
from pathlib import Path

HOME = "ASCEND_HOME_PATH"
SQLITE = "DEVICE_VALIDATION_SQLITE_LIB_PATH"
RUNTIME = "libascendcl.so"
DRIVER = "/dev/davinci_manager"
_SEARCH_PATHS = ("PATH", "PYTHONPATH", "LD_LIBRARY_PATH")


def toolkit(variable: str = HOME) -> Path | None:
    return Path(home).absolute() if (home := os.environ.get(variable)) else None


def has_driver() -> bool:
    return Path(DRIVER).exists()


def why_no_runtime(variable: str = HOME) -> str:
    if (home := toolkit(variable)) is None:
        return f"{variable} is not set. Source CANN's set_env.sh."
    return "" if (home / "lib64" / RUNTIME).is_file() else f"{variable} is {home}, which has no lib64/{RUNTIME}."


def find_profiler(name: str = "msprof", variable: str = HOME) -> str | None:
    home = toolkit(variable)
    folders = [] if home is None else [str(home / "tools" / "profiler" / "bin"), str(home / "bin")]
    found = shutil.which(name, path=os.pathsep.join([*folders, *os.get_exec_path()]))
    return found and os.path.abspath(found)


def find_analysis(variable: str = HOME) -> Path | None:
    """The folder of the profiler's Python packages."""
    home = toolkit(variable)
    places = () if home is None else (home / "tools/profiler" / each for each in ("profiler_tool/analysis", "analysis"))
    return next((each for each in places if each.is_dir()), None)


def sqlite_folders(configured: str | None) -> list[Path]:
    """Those with a libsqlite3.so, which many systems lack by that name. `configured` is a variable or a path."""
    given = (os.environ.get(SQLITE), configured and os.environ.get(configured, configured))
    paths = [Path(each).absolute() for each in given if each]
    folders = (path.parent if path.is_file() else path / part for path in paths for part in ("", "lib", "lib64"))
    return [folder for folder in dict.fromkeys(folders) if any(folder.glob("libsqlite3.so*"))]


def environment(variable: str = HOME, libraries: Sequence[Path] = ()) -> dict[str, str]:
    """For a child process. It runs in another folder, where a relative path would find another Autofuse or none."""
    found = dict(os.environ)
    for name in filter(found.get, _SEARCH_PATHS):
        found[name] = os.pathsep.join(map(os.path.abspath, found[name].split(os.pathsep)))
    folders = [*map(str, libraries), found.get("LD_LIBRARY_PATH", "")]
    if (home := toolkit(variable)) is not None:
        found[HOME] = str(home)
        folders.append(str(home / "lib64"))  # Last, so that a build of Autofuse from source still comes first.
    return found | {"LD_LIBRARY_PATH": os.pathsep.join(filter(None, folders))}
