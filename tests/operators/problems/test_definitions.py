import json
from pathlib import Path

import pytest
import torch
from safetensors.torch import save_file

from kassay.errors import UsageError
from kassay.results import Verdict

DEFINITION = {
    "name": "scaled_rows",
    "op_type": "elementwise",
    "description": "缩放",
    "axes": {"rows": {"type": "var"}, "width": {"type": "const", "value": 48}},
    "inputs": {"x": {"shape": ["rows", "width"], "dtype": "float16"}, "scale": {"shape": None, "dtype": "float32"}},
    "outputs": {"y": {"shape": ["rows", "width"], "dtype": "float16"}, "sums": {"shape": ["rows"], "dtype": "float32"}},
    "reference": "import torch\ndef run(x, scale):\n    return (x.float() * scale).half(), x.float().sum(1)\n",
}
KERNEL = """import triton
import triton.language as tl

@triton.jit
def kernel(x_ptr, y_ptr, sums_ptr, scale, width, BLOCK: tl.constexpr):
    row, columns = tl.program_id(0), tl.arange(0, BLOCK)
    x = tl.load(x_ptr + row * width + columns, mask=columns < width, other=0.0).to(tl.float32)
    y = x * scale
    tl.store(y_ptr + row * width + columns, y, mask=columns < width)
    tl.store(sums_ptr + row, tl.sum(x, 0))
"""
MAIN = """import torch
from .kernels.rows import kernel

def run(x, scale, y, sums):
    kernel[(len(x),)](x, y, sums, scale, x.shape[1], BLOCK=64)
"""
RETURNING = """
import torch
def run(x, scale):
    y, sums = torch.empty_like(x), x.new_empty(len(x), dtype=torch.float32)
    kernel[(len(x),)](x, y, sums, scale, x.shape[1], BLOCK=64)
    return {"sums": sums, "y": y}
"""


def workload(rows=5, **inputs):
    described = {"x": {"type": "random"}, "scale": {"type": "scalar", "value": 0.5}}
    return {"uuid": "a", "axes": {"rows": rows}, "inputs": described | inputs}


def solution(sources=None, **spec):
    sources = sources or {"main.py": MAIN, "kernels/rows.py": KERNEL}
    return {
        "name": "mine",
        "definition": "scaled_rows",
        "author": "model",
        "spec": {"language": "triton", "target_hardware": ["H100"], "entry_point": "main.py::run", **spec},
        "sources": [{"path": path, "content": content} for path, content in sources.items()],
    }


def write(path, *documents):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes("\r\n".join(json.dumps(each, ensure_ascii=False) for each in documents).encode("utf-8-sig"))
    return path


@pytest.fixture
def judge(check_path, tmp_path):
    """In the layout of a flashinfer-bench dataset."""

    def judge(answer=None, workloads=None, definition=DEFINITION, **options):
        write(tmp_path / "definitions/rows/scaled_rows.json", definition)
        traces = [
            {"definition": "scaled_rows", "workload": each, "solution": None} for each in workloads or [workload()]
        ]
        write(tmp_path / "workloads/rows/scaled_rows.jsonl", *traces)
        path = write(tmp_path / "solutions/model/mine.json", answer or solution())
        return check_path(path, **{"declared_only": True, **options})

    return judge


def test_each_workload_is_a_case_and_only_variable_axes_change(judge):
    result = judge(workloads=[workload(5), workload(9), workload(9)], declared_only=False)
    assert result.verdict is Verdict.PASSED, result.findings
    assert [case.labels for case in result.cases if not case.generated] == [{"rows": 5}, {"rows": 9}]
    assert {"rows": 1} in [case.labels for case in result.cases]


def test_a_fault_is_located_in_the_solutions_source(judge):
    result = judge(solution({"main.py": MAIN, "kernels/rows.py": KERNEL.replace("x * scale", "x + scale")}))
    suspect = result.findings[0].suspects[0]
    assert result.verdict is Verdict.WRONG
    assert (Path(suspect.file).name, Path(suspect.file).read_text().splitlines()[suspect.line - 1].strip()) == (
        "rows.py",
        "y = x + scale",
    )


def test_an_output_that_is_never_written_is_wrong(judge):
    result = judge(solution({"main.py": MAIN, "kernels/rows.py": KERNEL.rpartition("    tl.store(sums")[0]}))
    assert result.verdict is Verdict.WRONG
    assert all(Path(line.file).name in ("main.py", "rows.py") for line in result.findings[0].suspects)


def test_a_large_workload_is_shrunk(judge):
    result = judge(workloads=[workload(2**40 + 1)], max_elements=2**14)
    assert (result.verdict, result.findings[0].kind) == (Verdict.PASSED, "shrunk")
    assert result.cases[0].labels == {"rows": 129}


def test_stored_tensors_are_the_inputs(judge, tmp_path):
    (tmp_path / "blob").mkdir()
    save_file({"x": torch.full((5, 48), 2.0).half()}, tmp_path / "blob/x.safetensors")
    stored = {"type": "safetensors", "path": "./blob/x.safetensors", "tensor_key": "x"}
    picky = DEFINITION | {
        "reference": DEFINITION["reference"].replace("    return", "    assert x.min() > 1\n    return")
    }
    assert judge(workloads=[workload(x=stored)], definition=picky, max_elements=16).verdict is Verdict.PASSED
    with pytest.raises(UsageError, match=r"\(5, 48\).*\(6, 48\)"):
        judge(workloads=[workload(6, x=stored)])


def test_a_problem_folder_with_formulas_and_its_own_inputs(check_path, tmp_path):
    maker = "def make(axes, device):\n    return {'x': torch.rand(axes['twice'], 48, device=device).half()}\n"
    text = json.dumps(DEFINITION).replace('["rows"', '["twice"')
    definition = json.loads(text) | {"custom_inputs_entrypoint": "make", "reference": DEFINITION["reference"] + maker}
    definition["axes"]["twice"] = {"type": "expr", "expression": "2 * rows"}
    write(tmp_path / "definition.json", definition)
    write(tmp_path / "workload.jsonl", workload(x={"type": "custom"}) | {"tolerance": {"max_atol": 1}})
    (tmp_path / "main.py").write_text(KERNEL + RETURNING)
    answer = solution({"main.py": None}, language=None, languages=["triton"], destination_passing_style=False)
    for path in (write(tmp_path / "solution.json", answer), tmp_path / "main.py"):
        assert check_path(tmp_path, answer=path, declared_only=True).verdict is Verdict.PASSED


@pytest.mark.parametrize(("language", "verdict"), [("triton", Verdict.WRONG), ("python", Verdict.UNCHECKED)])
def test_a_solution_with_no_kernel_never_passes(judge, language, verdict):
    result = judge(solution({"main.py": DEFINITION["reference"]}, language=language, destination_passing_style=False))
    assert (result.verdict, result.findings[0].kind) == (verdict, "no-kernel")


@pytest.mark.parametrize(("language", "file"), [("cuda", "main.cu"), ("tilelang", "main.py")])
def test_another_language_is_unchecked_by_name(judge, language, file):
    result = judge(solution({file: "nothing here runs"}, language=language, entry_point=f"{file}::run"))
    assert (result.verdict, language in result.findings[0].message) == (Verdict.UNCHECKED, True)


@pytest.mark.parametrize("path", ["../escaped.py", "a/../../escaped.py", "{tmp}/escaped.py", "..\\escaped.py", "."])
def test_sources_cannot_leave_their_folder(judge, tmp_path, path):
    with pytest.raises(UsageError, match=r"sources\[1\]\.path"):
        judge(solution({"main.py": MAIN, path.format(tmp=tmp_path): "x = 1"}))
    assert not list(tmp_path.rglob("escaped.py"))


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"answer": solution(destination_passing_style=False)}, "Set destination_passing_style to true"),
        ({"answer": solution(entry_point="other.py::run")}, "not among its sources"),
        ({"workloads": [workload() | {"axes": {}}]}, r"scaled_rows.jsonl:1 gives no size to the axis rows"),
        ({"workloads": [workload(), workload(-1)]}, r"scaled_rows.jsonl:2: axes.rows"),
        ({"definition": DEFINITION | {"axes": {}}}, "axis 'rows'"),
    ],
)
def test_a_slip_in_a_file_is_named(judge, arguments, words):
    with pytest.raises(UsageError, match=words):
        judge(**arguments)


def test_a_solution_that_leaves_small_sizes_to_torch_is_not_blamed_for_the_shrinking(judge):
    small = "    if len(x) < 1000:\n        return y.copy_(x.float() * scale), sums.copy_(x.float().sum(1))\n"
    answer = solution({"main.py": MAIN.replace("    kernel[", small + "    kernel["), "kernels/rows.py": KERNEL})
    assert judge(answer, [workload(4000)], max_elements=2**13).verdict is Verdict.UNCHECKED
    assert judge(answer, [workload(5)]).verdict is Verdict.WRONG
