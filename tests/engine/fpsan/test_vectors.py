"""The answers of Triton 3.9.0's pass, from kernels on the engine under any Triton."""

import json
from collections import defaultdict
from pathlib import Path

import numpy as np
import pytest

from kassay.numerics.fpsan.releases import RELEASES, Rules

VECTORS = json.loads((Path(__file__).parents[2] / "cases/fpsan-vectors.json").read_text())["vectors"]
TYPES = {"f64": "fp64", "f32": "fp32", "f16": "fp16", "bf16": "bf16", "e4m3": "fp8e4nv", "e5m2": "fp8e5"}
BYTES = {"f64": 8, "f32": 4, "f16": 2, "bf16": 2, "e4m3": 1, "e5m2": 1}
EXPRESSIONS = {
    "add": "a + b",
    "sub": "a - b",
    "mul": "a * b",
    "neg": "-a",
    "div": "a / b",
    "div_via_f32": "a / b",
    "rem": "a % b",
    "min": "tl.minimum(a, b)",
    "max": "tl.maximum(a, b)",
    "fma": "tl.fma(a, b, c)",
    "clamp": "tl.clamp(a, b, c)",
    "cast": "a",
    "extern:__nv_tanhf": "libdevice.tanh(a)",
    "extern:__nv_powf": "libdevice.pow(a, b)",
    "extern:__nv_exp": "libdevice.exp(a)",
    "extern:__nv_sqrtf": "libdevice.sqrt(a)",
    "inline_asm:ex2.approx.f32 $0, $1;": (
        "tl.inline_asm_elementwise('ex2.approx.f32 $0, $1;', '=f,f', [a], tl.float32, True, 1)"
    ),
}
GROUPS = defaultdict(list)
for vector in VECTORS:
    GROUPS[vector["dtype"], vector["out_dtype"], vector.get("cast_mode") == "truncate"].append(vector)


@pytest.mark.parametrize(("source", "target", "homomorphic"), GROUPS)
def test_vectors(load_source, on_engine, source, target, homomorphic):
    vectors = GROUPS[source, target, homomorphic]
    lines = ["from triton.language.extra import libdevice\n@triton.jit\ndef kernel(x, out):", "i = tl.arange(0, 4)"]
    for start in range(0, len(vectors), 4):
        (name,) = {vector["op"] for vector in vectors[start : start + 4]}
        lines += [f"{operand} = tl.load(x + 3 * ({start} + i) + {place})" for place, operand in enumerate("abc")]
        lines.append(f"tl.store(out + {start} + i, {EXPRESSIONS.get(name, f'tl.{name}(a)')})")
    x = np.array([[int(text, 16) for text in [*each["inputs"], "0", "0"][:3]] for each in vectors], f"u{BYTES[source]}")
    out, kernel = np.zeros(len(vectors), f"u{BYTES[target]}"), load_source("\n    ".join(lines) + "\n").kernel
    on_engine(kernel, Rules(RELEASES["3.9.0"], homomorphic), x=(TYPES[source], x), out=(TYPES[target], out))
    assert [each for each, bits in zip(vectors, out.tolist(), strict=True) if bits != int(each["expected"], 16)] == []
