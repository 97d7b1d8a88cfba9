"""Write C for the mock runtime, in the files and with the signatures that Autofuse's code has."""

import argparse
from pathlib import Path

TILING = """
#include "mock_acl.h"
typedef struct { size_t count; } Tiling;
"""
HOST = """
size_t GetTilingDataSize(void) { return sizeof(Tiling); }
/* Not AutofuseTiling(a) { }, which is only a comment. */
int64_t AutofuseTiling(SIZES Tiling *tiling, uint32_t *workspace, uint32_t *blocks, void *limits) {
    tiling->count = COUNT;
    *workspace = 96, *blocks = mock_fault("many_blocks") ? 4096 : 8;
    return mock_fault("tiling");
}
"""
KERNEL = """
static void kernel(Work *work) {
    static int calls;
    DECLARATIONS
    mock_host(work->tensor[4]);
    if (mock_fault("crash")) *(volatile char *)work->tensor[0] = 0;
    while (mock_fault("hang")) {}
    if (mock_fault("only_once") && calls++) return;
    for (size_t i = 0; i < work->count - mock_fault("tail"); i++) out[i] = FORMULA;
    if (mock_fault("overrun") || mock_fault("padding")) memset(out + work->count, 0, mock_fault("padding") ? 32 : 99);
}
"""
V2 = """
uint32_t AutofuseLaunchV2(uint32_t blocks, void *stream, void **inputs, int32_t input_count, void **outputs,
                          int32_t output_count, void *workspace, void *tiling) {
    Work work = {{0}, ((Tiling *)tiling)->count};
    memcpy(work.tensor, inputs, input_count * sizeof(void *));
    work.tensor[input_count] = outputs[output_count - 1], work.tensor[4] = workspace;
    return blocks != 8 || mock_enqueue(stream, "autofuse", kernel, work) || mock_fault("launch");
}
"""
LEGACY = """
int64_t AutofuseLaunch(uint32_t blocks, void *stream, PARAMETERS, void *workspace, Tiling *tiling) {
    Work work = {{NAMES}, tiling->count};
    work.tensor[4] = workspace;
    return blocks != 8 || mock_enqueue(stream, "autofuse", kernel, work);
}
"""


def generate(tensors, formula, *, legacy=False):
    """`tensors` has the bits of each, the output last. The legacy form also has a tiling function of 6 arguments."""
    parser = argparse.ArgumentParser()
    for name in ("--rows", "--cols", "--profile", "--output-dir"):
        parser.add_argument(name, required=True)
    given = parser.parse_args()
    views = (f"uint{bits}_t *{name} = mock_host(work->tensor[{n}]);" for n, (name, bits) in enumerate(tensors.items()))
    words = {
        "SIZES": "uint32_t s0, uint32_t s1," * legacy,
        "COUNT": "s0 * s1" if legacy else f"{given.rows} * {given.cols}",
        "DECLARATIONS": " ".join(views),
        "FORMULA": formula,
        "PARAMETERS": ", ".join(f"void *{name}" for name in tensors),
        "NAMES": ", ".join(tensors),
    }
    files = {"tiling.h": TILING, "host_impl.cpp": HOST, "device_impl.cpp": KERNEL + (LEGACY if legacy else V2)}
    for name, text in files.items():
        for word, value in words.items():
            text = text.replace(word, value)
        Path(given.output_dir, name).write_text(text)
