"""The commands that install more of kassay. It is on no package index, so each names where this copy came from."""

import json
import shlex
import sys
from contextlib import suppress
from importlib import metadata
from pathlib import Path
from typing import Any
from urllib.parse import urlparse
from urllib.request import url2pathname

_UNKNOWN = "PATH/TO/kassay"


def install_command(extra: str = "", plugin: str = "") -> str:
    """For an extra, such as `ray`, or for the package in one folder of `plugins/`."""
    origin = {}
    with suppress(metadata.PackageNotFoundError):
        origin = json.loads(metadata.distribution("kassay").read_text("direct_url.json") or "{}")
    return shlex.join([sys.executable, "-m", "pip", "install", *requirement(origin, extra, plugin)])


def requirement(origin: dict[str, Any], extra: str, plugin: str) -> list[str]:
    """`origin` is what pip recorded of the installation."""
    extras, url = f"[{extra}]" if extra else "", origin.get("url", "")
    if "vcs_info" in origin:
        url = url.replace("file:///", "file://localhost/")  # After a name, older pips take no URL without a host.
        url = f"{origin['vcs_info']['vcs']}+{url}@{origin['vcs_info']['commit_id']}"
        return [f"kassay-{plugin} @ {url}#subdirectory=plugins/{plugin}" if plugin else f"kassay{extras} @ {url}"]
    path = Path(url2pathname(urlparse(url).path))
    if not (url.startswith("file:") and path.exists() and (path.is_dir() or not plugin)):
        path = Path(_UNKNOWN)
    editable = ["-e"] * bool(origin.get("dir_info", {}).get("editable"))
    return [*editable, str(path / "plugins" / plugin) if plugin else f"{path}{extras}"]
