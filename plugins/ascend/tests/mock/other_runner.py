"""A stand-in for Autofuse's own runner: it has that one's demands, launches and response, on the mock ACL.

A word before `--request` names a file that it holds open, as a real runner does the driver's.
"""

import json
import os
import sys
import time
from pathlib import Path

from kassay_ascend.request import Request, Response
from kassay_ascend.runner import execute

*held, _, path = sys.argv[1:]
fault, given = os.environ.get("MOCK_FAULT"), json.loads(Path(path).read_text())
handles = [os.open(name, os.O_RDONLY) for name in held]
time.sleep(0.2 * len(handles))

contract = json.loads(Path(given["case_dir"], "case.json").read_text())
specs = {"inputs": given["tensor_specs"], "outputs": given["output_specs"]}
identity = {name: given[name] for name in ("case_id", "variant", "step")}
assert None not in given.values()
assert (contract["case_id"], given["variant"]) == (given["case_id"], "fused" if given["step"] == -1 else "unfused")
assert json.loads(Path(given["profile"]).read_text())["profile"] == given["soc_profile"]
assert given["contract_schema"] == {"schema_version": 1, **identity, **specs}
assert (given["tensor_files"], given["selected_shape"]) == (given["inputs"], given["shape"])
assert (given["launch_abi"], given["profiler"]) == (given["abi"], bool(given["profile_dir"]))
assert 0 <= given["warmup"] < given["repeat"]
assert all(Path(each).is_relative_to(given["artifact_dir"]) and not Path(each).exists() for each in given["outputs"])
for side in ("input", "output"):
    assert given[f"{side}_count"] == len(given[f"{side}s"])
    if not given["aclnn_op"]:
        assert given["abi_metadata"][f"{side}_dtypes"] == [each["dtype"] for each in specs[f"{side}s"]]

report = {"schema_version": 2, "backend": "host_fake" if fault == "host_fake" else "ascendc_real_device", "reason": ""}
if fault == "no_profiler" and given["profiler"]:
    print(json.dumps(report | {"stage_status": "failed", "error_code": "profiler_start_failed", "precision": [0]}))
    sys.exit(4)
request = Request.read(Path(path))
if request.abi_metadata:
    assert request.abi_metadata.tiling_arguments == 4
    request = request.model_copy(update={"warmup": request.warmup + request.repeat})
if fault != "idle":
    execute(request, Response(stage_status=""))
actual = {"samples": [0.25 * (1 + n) for n in range(request.repeat)], "unit": "ms", "block_dimension": 8}
status = "skipped" if fault == "skipped" else "passed"
report |= {"stage_status": status, "error_code": "", "actual_abi": given["abi"], "performance": {"actual": actual}}
print(json.dumps(report | {"outputs": [{"data": [None, 1.5]}]}))
