"""A stand-in for CANN's Python exporter."""

import os
from pathlib import Path


class ExportCommand:
    def __init__(self, kind, settings):
        assert (kind, settings.export_format) == ("summary", "csv")
        self._folder = Path(settings.collection_path)

    def process(self):
        assert os.environ.get("MOCK_FAULT") != "analysis"
        header = "Device_id,kernel_name,kernel_type,stream_id,task_id,task_time(us),task_start(us),task_stop(us)\n"
        (output := self._folder / "mindstudio_profiler_output").mkdir()
        (output / "task_time_1.csv").write_text(header + (self._folder / "raw").read_text())
