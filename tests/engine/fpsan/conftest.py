"""Triton's own FpSan as an oracle, with no GPU: what its pass emits is executed here."""

import ctypes
import operator
import re
from pathlib import Path

import numpy as np
import pytest
import torch
import triton
from llvmlite import binding
from triton._C.libtriton import ir
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource, make_backend

from kassay.engine import EngineOptions, running
from kassay.engine.frontend import syntax
from kassay.numerics.fpsan.algebra import Layout
from kassay.numerics.fpsan.arrays import ArrayAlgebra, signed, unsigned
from kassay.numerics.fpsan.releases import RELEASES, Rules

TARGET = GPUTarget("cuda", 90, 32)
DTYPES = {
    "fp64": torch.float64,
    "fp32": torch.float32,
    "fp16": torch.float16,
    "bf16": torch.bfloat16,
    "fp8e4nv": torch.float8_e4m3fn,
    "fp8e5": torch.float8_e5m2,
    "u8": torch.uint8,
}
LAYOUTS = {
    "f64": Layout(64, 0x3FF0000000000000),
    "f32": Layout(32, 0x3F800000),
    "f16": Layout(16, 0x3C00),
    "bf16": Layout(16, 0x3F80),
    "f8E4M3FN": Layout(8, 0x38),
    "f8E5M2": Layout(8, 0x3C),
}


@pytest.fixture
def on_engine():
    """`on_engine(kernel, rules, programs, name=(type, array of patterns))` changes the arrays in place."""

    def launch(kernel, rules, programs=1, **arguments):
        tensors = [torch.from_numpy(signed(array)).view(DTYPES[type]) for type, array in arguments.values()]
        with running(EngineOptions(arithmetic="fpsan", fpsan=rules)):
            kernel[(programs,)](*tensors)

    return launch


@pytest.fixture
def real_pass():
    """Compiles a kernel with the installed Triton's pass."""
    if triton.__version__ not in RELEASES:
        pytest.skip(f"Triton {triton.__version__} has no FpSan that kassay knows")

    def compile(kernel, rules, arguments):
        options = {"instrumentation_mode": "fpsan", "num_warps": 1, "enable_fp_fusion": False}
        options["fpsan_homomorphic_casts"] = rules.homomorphic_casts
        source = ASTSource(kernel, {name: f"*{type}" for name, (type, _) in arguments.items()})
        return triton.compile(source, target=TARGET, options=options)

    return compile


@pytest.fixture
def as_machine_code(real_pass):
    """Like `on_engine`, for a kernel of scalars: the pass's LLVM IR runs on this processor, and owes kassay nothing."""

    def launch(kernel, rules, programs=1, **arguments):
        binding.initialize_native_target()
        binding.initialize_native_asmprinter()
        module = binding.parse_assembly(_for_the_host(real_pass(kernel, rules, arguments).asm["llir"]))
        machine = binding.Target.from_default_triple().create_target_machine(opt=0)
        with binding.create_mcjit_compiler(module, machine) as jit:
            signature = ctypes.CFUNCTYPE(None, ctypes.c_int32, *[ctypes.c_void_p] * (len(arguments) + 2))
            function = signature(jit.get_function_address(kernel.__name__))
            for program in range(programs):
                function(program, *(array.ctypes.data for _, array in arguments.values()), None, None)

    return launch


def _for_the_host(text):
    kept = re.findall(r"^define ptx_kernel .*?^}|^declare [^\n]*@llvm\.(?!nvvm)[^\n]*", text, re.S | re.M)
    text = "\n".join(kept)
    for pattern, replacement in (
        (r",? !\w+ !\d+| #\d+| addrspace\(1\)|ptx_kernel ", ""),
        (r"(define void @\w+\()", r"\1i32 %program, "),
        (r'tail call (\w+) asm sideeffect "[^"]*ld\.global[^"]*", "[^"]*"\((ptr %[\w.]+)\)', r"load \1, \2"),
        (r'tail call void asm [^"]*"[^"]*st\.global[^"]*", "[^"]*"\((.*), (ptr %[\w.]+), i1 .*', r"store \1, \2"),
        (r"tail call .*@llvm\.nvvm\.read\.ptx\.sreg\.tid\.x\(\)", "add i32 0, 0"),
        (r"tail call .*@llvm\.nvvm\.read\.ptx\.sreg\.ctaid\.x\(\)", "add i32 %program, 0"),
    ):
        text = re.sub(pattern, replacement, text)
    return text


@pytest.fixture
def as_tile_ir(real_pass, tmp_path):
    """Like `on_engine`, for tiles: NumPy interprets the pass's TTGIR. Only the embedding, opaque there, is kassay's."""

    def launch(kernel, rules, **arguments):
        function = syntax.Module(_generic(real_pass(kernel, rules, arguments).asm["ttgir"], tmp_path)).functions
        interpreter = _Interpreter(rules)
        addresses = [interpreter.allocate(array.tobytes()) for _, array in arguments.values()]
        interpreter.run(syntax.entry(function[kernel.__name__].regions[0]), addresses)
        for address, (_, array) in zip(addresses, arguments.values(), strict=True):
            array.flat = np.frombuffer(interpreter.memory, array.dtype, array.size, int(address))

    return launch


def _generic(text, folder: Path):
    context, path = ir.context(), folder / "kernel.ttgir"
    ir.load_dialects(context)
    make_backend(TARGET).load_dialects(context)
    path.write_text(text)
    module = ir.parse_mlir_module(str(path), context)
    module.set_attr("generic", ir.builder(context).get_unit_attr())
    return module.str()


def _read_type(text):
    """The shape, the element's name, and the unsigned type that holds it."""
    sizes, element = re.match(r"(?:tensor<|!ttg\.memdesc<)?((?:\d+x)*)(!tt\.ptr<\w+|\w+)", text).groups()
    bits = 64 if element.startswith("!") else max(8, int(re.search(r"\d+", element)[0]))
    return tuple(map(int, sizes.split("x")[:-1])), element, np.dtype(f"u{bits // 8}")


_PLAIN = {
    "arith.addi": operator.add,
    "arith.subi": operator.sub,
    "arith.muli": operator.mul,
    "arith.andi": operator.and_,
    "arith.ori": operator.or_,
    "arith.xori": operator.xor,
    "arith.shli": operator.lshift,
    "arith.shrui": operator.rshift,
    "arith.divui": operator.floordiv,
    "arith.remui": operator.mod,
    "arith.maxui": np.maximum,
    "arith.maxsi": lambda a, b: np.maximum(signed(a), signed(b)),
    "arith.extsi": signed,
    "arith.select": np.where,
    "tt.join": lambda *halves: np.stack(halves, -1),
    **dict.fromkeys(("arith.extui", "arith.trunci", "arith.bitcast", "tt.bitcast"), np.asarray),
    **dict.fromkeys(
        ("tt.splat", "tt.broadcast", "ttg.convert_layout", "ttg.local_alloc", "ttg.local_load"), np.asarray
    ),
}


class _Interpreter:
    """Every value is an unsigned array of its bits. Layouts and barriers mean nothing."""

    def __init__(self, rules: Rules):
        self.algebra, self.memory, self.values, self.types = ArrayAlgebra(rules), bytearray(), {}, {}

    def allocate(self, data):
        self.memory += bytes(-len(self.memory) % 16) + data
        return np.array(len(self.memory) - len(data), np.uint64)

    def run(self, block, arguments):
        self.values.update(zip((each.name for each in block.arguments), arguments, strict=True))
        for op in block.ops[:-1]:
            with np.errstate(over="ignore"):
                made = self.evaluate(op, *(self.values[name] for name in op.operands))
            for name, type, value in zip(op.results, op.types, made if isinstance(made, list) else [made], strict=True):
                shape, self.types[name], dtype = _read_type(type)
                self.values[name] = np.broadcast_to(np.asarray(value).astype(dtype), shape)
        return [self.values[name] for name in block.ops[-1].operands]

    def evaluate(self, op, *operands):
        shape, element, dtype = _read_type(op.types[0] if op.types else "i8")
        given = {name: syntax.attribute(text) for name, text in op.attributes.items()}
        match op.name, *operands:
            case name, *_ if name in _PLAIN:
                return _PLAIN[name](*operands)
            case ["arith.constant"]:
                text = op.attributes["value"].split(" : ")[0].removeprefix("dense<").removesuffix(">")
                number = int(text, 0) if re.fullmatch(r"-?\w+", text) else int(np.float32(text).view("u4"))
                return np.uint64(number % 2**64)
            case ["tt.make_range"]:
                return np.arange(given["start"], given["end"])
            case "tt.reshape" | "tt.expand_dims", x:
                return x.reshape(shape)
            case "tt.trans", x:
                return x.transpose(given["order"])
            case "tt.split", x:
                return [x[..., 0], x[..., 1]]
            case "tt.addptr", pointers, offsets:
                size = _read_type(element.removeprefix("!tt.ptr<"))[2].itemsize
                return signed(pointers) + signed(offsets).astype(np.int64) * size
            case "tt.load", pointers:
                return self.cells(dtype)[pointers // dtype.itemsize]
            case "tt.store", pointers, x:
                self.cells(x.dtype)[pointers // x.itemsize] = x
                return []
            case ["ttg.global_scratch_alloc"]:
                return self.allocate(bytes(given["nbytes"]))
            case ["ttg.barrier" | "ttng.fence_async_shared"]:
                return []
            case "tti.experimental_fpsan_embed", x:
                return self.algebra.embed(x, LAYOUTS[self.types[op.operands[0]]])
            case "tti.experimental_fpsan_unembed", x:
                return self.algebra.unembed(x, LAYOUTS[element])
            case "arith.cmpi", a, b if given["predicate"] == 0:
                return a == b
            case "arith.cmpf", a, b if given["predicate"] == 14:
                return np.isnan(a.view("f4")) | np.isnan(b.view("f4"))
            case "tti.dot_i8", a, b, total:
                a, b = (signed(x) if given[f"{side}Signed"] else x for side, x in (("a", a), ("b", b)))
                return total + unsigned(a.astype("i4") @ b.astype("i4"))
            case "scf.for", start, stop, step, *carried:
                for index in range(int(start), int(stop), int(step)):
                    carried = self.run(syntax.entry(op.regions[0]), [np.array(index, start.dtype), *carried])
                return carried
        raise NotImplementedError(f"{op.name} {given}")

    def cells(self, dtype):
        return np.frombuffer(self.memory, dtype, len(self.memory) // dtype.itemsize)
