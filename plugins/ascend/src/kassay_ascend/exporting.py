"""Have CANN turn a collected profile into CSV files."""

import sys
from pathlib import Path

from kassay_ascend import cann
from kassay_ascend.exports import DeviceTask, ExportError, read_folder
from kassay_ascend.processes import run_logged
from kassay_ascend.settings import Tools


class Exporter:
    """CANN's Python exporter comes first, since in some containers msprof will not export without an application."""

    def __init__(self, tools: Tools) -> None:
        self._tools, self._analysis = tools, cann.find_analysis(tools.toolkit)
        self._program = cann.find_profiler(tools.profiler, tools.toolkit)

    @property
    def absence(self) -> str:
        lack = f"CANN has no Python exporter, and {self._tools.profiler} is neither in CANN nor on the PATH."
        return "" if self._analysis or self._program else lack

    def tasks(self, folder: Path, seconds: float) -> list[DeviceTask]:
        commands: dict[str, list[object]] = {}
        if self._analysis is not None:
            commands["analysis"] = [sys.executable, "-m", "kassay_ascend.summarise", self._analysis, folder]
        if self._program is not None:
            commands["export"] = [self._program, "--export=on", f"--output={folder}"]
        environment = cann.environment(self._tools.toolkit, cann.sqlite_folders(self._tools.sqlite))
        troubles = []
        for log, command in commands.items():
            name = self._tools.profiler if log == "export" else "CANN's Python exporter"
            if trouble := run_logged(command, folder.with_name(f"{log}.log"), seconds, environment):
                troubles.append(f"{name} {trouble}\nIf it lacks libsqlite3.so, set {cann.SQLITE}.")
                continue
            try:
                return read_folder(folder)
            except ExportError as error:
                troubles.append(f"After {name}, {error}.")
        raise ExportError("\n".join(troubles) or self.absence)
