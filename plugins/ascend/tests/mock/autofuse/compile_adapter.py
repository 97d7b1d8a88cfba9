import subprocess
from pathlib import Path

from autofuse import ascendc_compile


def jit_compile(tiling, host, device, argv):
    flags = dict(each.removeprefix("--").split("=", 1) for each in argv)
    assert (flags["soc_version"], flags["force_unknown"]) == ("MockAscend", "True")
    assert Path(ascendc_compile.ASCEND_PATH, "lib64").is_dir()
    print(flags["graph_name"])
    command = ["gcc", "-shared", "-fPIC", "-xc", "-", f"-I{Path(__file__).parents[1]}", "-o", flags["output_file"]]
    subprocess.run(command, input="\n".join((tiling, host, device)), text=True, check=True)
