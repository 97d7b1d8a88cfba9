import ctypes
import shutil
import subprocess
from types import SimpleNamespace

import pytest

from kassay.plugin.cases import ContractError, TensorFile
from kassay_ascend.jit import named_kernel
from kassay_ascend.request import LEGACY, V2
from kassay_ascend.signatures import bind_shape, module_abi

HOST = """\
#include <stdint.h>
struct ResLimit;
struct Data { uint32_t count; };
const char *pattern = "tiles/*";
// 分块: AutofuseTiling(a) { }
extern "C" int64_t AutofuseTiling(uint32_t s0, uint32_t s1, Data* tiling, uint64_t *workspaceSize,
                                  uint32_t *blockDim, ResLimit * = nullptr)
{
  tiling->count = 1000 * s0 + s1, *workspaceSize = 5, *blockDim = 6;
  return 7;
}
/* Other generated functions call it. */
int64_t Other(Data *data, uint64_t *size, uint32_t *blocks) { return AutofuseTiling(1, 2, data, size, blocks); }
"""
DEVICE = 'extern "C" int64_t AutofuseLaunch(uint32_t n, void* stream, void* input0, void* output0, void* w, Data* t) {}'


def abi_of(folder, host, device):
    (folder / "host_impl.cpp").write_text(host, "utf-8")
    (folder / "device_impl.cpp").write_text(device)
    tensors = [TensorFile(folder / "x", "float16", (3, 4))]
    step = SimpleNamespace(where="here", inputs=tensors, outputs=tensors)
    return module_abi(folder, step, V2, [V2, LEGACY], adapts_tiling=False)


@pytest.mark.codegen
@pytest.mark.skipif(shutil.which("g++") is None, reason="it needs g++")
def test_the_shape_is_bound_in_cpp(tmp_path):
    abi = abi_of(tmp_path, HOST, DEVICE)
    bind_shape(tmp_path, (3, 4))
    subprocess.run(["g++", "-shared", "-fPIC", "host_impl.cpp", "-o", "m.so"], cwd=tmp_path, check=True)
    slots = [ctypes.c_uint64() for _ in range(3)]
    status = ctypes.CDLL(str(tmp_path / "m.so")).AutofuseTiling(*map(ctypes.byref, slots), None)
    assert (abi.launch_abi, abi.tiling_arguments, status, [x.value for x in slots]) == (LEGACY, 4, 7, [3004, 5, 6])


@pytest.mark.host
@pytest.mark.parametrize(
    ("host", "device"),
    [
        ("int AutofuseTiling(uint32_t s0, Data *t, uint32_t *w, uint32_t *b, uint32_t cores, uint32_t ub) {}", DEVICE),
        (HOST, DEVICE.replace("void* input0", "half input0")),
    ],
    ids=["tiling", "launch"],
)
def test_the_right_count_of_the_wrong_parameters_is_refused(tmp_path, host, device):
    with pytest.raises(ContractError) as raised:
        abi_of(tmp_path, host, device)
    assert raised.value.code == "abi_metadata"


@pytest.mark.host
def test_only_a_kernel_with_no_name_is_given_one():
    source = "__global__ __aicore__ void {0}(int x) {{}}\nvoid f() {{\n#if 1\n  {0}<<<1, 0, s>>>(2);\n#endif\n}}"
    assert named_kernel(source.format("")) == source.format("kassay_kernel")
    assert named_kernel(named := source.format("mine\n")) == named
