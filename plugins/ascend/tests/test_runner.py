import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from kassay_ascend.processes import run_logged
from kassay_ascend.request import Request, RunnerError

HERE = Path(__file__).parent


def tensor(file, dtype, shape=(2, 3)):
    return {"file": str(file), "dtype": dtype, "shape": shape}


@pytest.fixture
def sound(tmp_path):
    """A request for IsInf of 1, inf, -inf, NaN, 0 and the largest float16."""
    (tmp_path / "x").write_bytes(bytes.fromhex("003c 007c 00fc 007e 0000 ff7b"))
    tensors = {"inputs": [tensor(tmp_path / "x", "float16")], "outputs": [tensor(tmp_path / "y", "bool")]}
    return {"case_id": "c", "shape": [2, 3], "aclnn_op": "IsInf", **tensors}


@pytest.fixture(scope="module")
def module(mock_toolkit, tmp_path_factory):
    folder = tmp_path_factory.mktemp("module")
    flags = ["--rows=2", "--cols=3", "--profile=none", f"--output-dir={folder}"]
    subprocess.run([sys.executable, HERE / "case" / "step_isinf.py", *flags], check=True)
    source = "".join((folder / name).read_text() for name in ("tiling.h", "host_impl.cpp", "device_impl.cpp"))
    command = ["gcc", "-shared", "-fPIC", "-xc", "-", f"-I{HERE / 'mock'}", "-o", folder / "m.so"]
    subprocess.run(command, input=source, text=True, check=True)
    abi = {"launch_abi": "AutofuseLaunch", "input_count": 1, "output_count": 1, "tiling_arguments": 6}
    return {"module": str(folder / "m.so"), "abi": abi, "aclnn_op": None, "max_block_dimension": 64}


def command_for(request, folder):
    (folder / "request.json").write_text(json.dumps(request))
    return [sys.executable, "-m", "kassay_ascend.runner", "--request", folder / "request.json"]


@pytest.mark.codegen
@pytest.mark.parametrize(
    ("fault", "change", "code", "status"),
    [
        ("", {}, "", 0),
        ("", {"device": 2}, "device_unavailable", 3),
        ("", {"repeat": -1}, "invalid_request", 2),
        ("", {"module": "absent.so"}, "module_load_failed", 4),
        ("", {"outputs": [tensor(HERE / "mock", "bool")]}, "file_failed", 4),
        ("aclrtCreateStream", {}, "runtime_failed", 4),
        ("aclrtMalloc", {}, "allocation_failed", 4),
        ("aclrtMemcpy", {}, "copy_failed", 4),
        ("aclrtSynchronizeStream", {}, "runtime_failed", 4),
        ("tiling", {}, "tiling_failed", 4),
        ("many_blocks", {}, "resource_limit", 4),
        ("aclnnIsInf", {"module": None, "aclnn_op": "IsInf"}, "aclnn_failed", 4),
    ],
)
def test_everything_is_freed_on_every_path(sound, module, ledger, monkeypatch, tmp_path, fault, change, code, status):
    monkeypatch.setenv("MOCK_FAULT", fault)
    done = subprocess.run(command_for(sound | module | change, tmp_path), capture_output=True)
    assert (json.loads(done.stdout)["error_code"], done.returncode, ledger()[:2]) == (code, status, (0, 0))
    assert [path.read_bytes() for path in tmp_path.glob("y")] == ([] if code else [bytes([0, 1, 1, 0, 0, 0])])


@pytest.mark.codegen
def test_a_kernel_that_hangs_is_stopped(sound, module, ledger, tmp_path):
    environment = os.environ | {"MOCK_FAULT": "hang"}
    assert "timed out" in run_logged(command_for(sound | module, tmp_path), tmp_path / "log", 0.5, environment)


@pytest.mark.host
def test_with_no_cann_the_runtime_is_unavailable(sound, monkeypatch, tmp_path):
    monkeypatch.delenv("ASCEND_HOME_PATH", raising=False)
    done = subprocess.run(command_for(sound, tmp_path), capture_output=True)
    assert (json.loads(done.stdout)["error_code"], done.returncode) == ("runtime_unavailable", 3)


@pytest.mark.host
@pytest.mark.parametrize(
    ("change", "code"),
    [
        ({"abi_metadata": {}, "launch_abi": "", "profile_dir": ""}, ""),
        ({"tensor_specs": [{"dtype": "float16", "shape": [2, 3], "dynamic": True, "file": "x"}]}, ""),
        ({"tensor_specs": []}, "input_specs"),
        ({"tensor_files": ["another"]}, "input_specs"),
        ({"selected_shape": [3, 2]}, "selected_shape"),
        ({"output_count": 2}, "output_count"),
        ({"launch_abi": "AutofuseLaunch"}, "abi_metadata"),
    ],
)
def test_a_written_request_is_read_back_unless_its_fields_disagree(sound, tmp_path, change, code):
    request = Request.read(path := command_for(sound, tmp_path)[-1])
    request.write(path)
    path.write_text(json.dumps(json.loads(path.read_text()) | change), "utf-8-sig")
    try:
        assert (Request.read(path), code) == (request, "")
    except RunnerError as error:
        assert error.code == code


@pytest.mark.host
@pytest.mark.parametrize(
    ("change", "code"),
    [
        ({"shape": [2, 0]}, "selected_shape"),
        ({"inputs": [tensor("absent", "float16")]}, "input_specs"),
        ({"inputs": []}, "input_count"),
        ({"outputs": [tensor("y", "complex64")]}, "output_specs"),
        ({"outputs": [tensor("y", "bool", [2**31] * 3)]}, "output_specs"),
        ({"outputs": []}, "output_count"),
        ({"module": "m.so"}, "step_contract"),
        ({"module": "m.so", "aclnn_op": None}, "abi_metadata"),
        ({"aclnn_op": "Sort"}, "unknown_aclnn_op"),
        ({"profile_dir": "absent"}, "profile_dir"),
        ({"warmups": 1}, "invalid_request"),
    ],
)
def test_an_unsound_request_is_refused(sound, tmp_path, change, code):
    with pytest.raises(RunnerError) as raised:
        Request.read(command_for(sound | change, tmp_path)[-1])
    assert (raised.value.code, raised.value.exit_code) == (code, 2)
