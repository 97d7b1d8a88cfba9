import subprocess
from pathlib import Path


def jit_compile(tiling, host, device, argv):
    flags = dict(each.removeprefix("--").split("=", 1) for each in argv)
    assert flags["soc_version"] == "MockAscend"
    command = ["gcc", "-shared", "-fPIC", "-xc", "-", f"-I{Path(__file__).parents[1]}", "-o", flags["output_file"]]
    subprocess.run(command, input="\n".join((tiling, host, device)), text=True, check=True)
