"""Show the libraries' confirmed faults without kassay's engine or judge: Triton's interpreter runs the kernels.

Each entry point runs plainly, and then with poison in masked-off lanes or with each tuner's last config in place of its
first. Fresh memory is NaN throughout. A sound kernel gives the same results every time.
"""

import ast
import functools
import operator
import sys
import warnings
from types import SimpleNamespace
from unittest.mock import patch

import numpy
import torch
from entries import entries_of, operator_file
from triton.runtime import JITFunction, interpreter
from triton.runtime.autotuner import Autotuner

import kassay
from kassay.pretend import gpu

interpreted = functools.cache(interpreter.InterpretedFunction)
masked_load = interpreter.InterpreterBuilder.create_masked_load


def poisoned_load(builder, pointers, mask, other, *rest):
    if other is None:
        kind = pointers.get_element_ty()
        poison = numpy.full(
            pointers.data.shape, numpy.nan if kind.is_floating() else 7, interpreter._get_np_dtype(kind)
        )
        other = interpreter.TensorHandle(poison, kind)
    return masked_load(builder, pointers, mask, other, *rest)


def elementwise_and(transformer, node):
    """The compiler applies `and` to each lane of two masks. The interpreter would take the second mask alone."""
    transformer.generic_visit(node)
    if isinstance(node.op, ast.Or):
        return node
    return functools.reduce(lambda left, right: ast.BinOp(left, ast.BitAnd(), right), node.values)


def results(file, inputs, *, load=masked_load, order=iter):
    def run_one_config(tuner, *args, **kwargs):
        for config in order(tuner.configs):
            try:
                return tuner.fn.run(*args, **kwargs, **config.all_kwargs())
            except interpreter.InterpreterError as error:  # A tuner passes over a config that fails a static_assert.
                if not isinstance(error.__cause__, AssertionError):
                    raise
        raise RuntimeError(f"No config of {tuner.fn} runs.")

    def subclasses(kind):
        return [kind, *(each for child in kind.__subclasses__() for each in subclasses(child))]

    for kind in subclasses(Autotuner):
        kind.run = run_one_config
    with patch.object(interpreter.InterpreterBuilder, "create_masked_load", load):
        leaves = [x.clone().requires_grad_(file["GRADIENTS"]) for x in inputs]
        output = file["custom_op"](*leaves)
        gradients = torch.autograd.grad(output, leaves, torch.ones_like(output)) if file["GRADIENTS"] else ()
    return [(x.numel(), int(x.isnan().sum())) for x in (output, *gradients)]


def confirm(library, entry):
    file, runtime = operator_file(library, entry.name), SimpleNamespace(device="cuda")
    case = file["make_cases"](runtime)[-1 if entry.name == "masked_select" else 0]  # Its fault needs many programs.
    make = file["input_factory"] or (lambda *_: [torch.randn(shape).to(entry.dtype) for shape in case.input_shapes])
    inputs = [x.float() if x.dtype is torch.bfloat16 else x for x in make(case, runtime)]  # NumPy has no bfloat16.
    plain = results(file, inputs)
    provoked = (
        results(file, inputs, order=reversed)
        if "wrong" in entry.confirmed
        else results(file, inputs, load=poisoned_load)
    )
    shown = plain != provoked and any(not any(nans for _, nans in run) for run in (plain, provoked))
    print(
        "confirmed" if shown else "NOT SHOWN",
        f"{library}.{entry.name}: (elements, NaNs) {plain} -> {provoked}",
        flush=True,
    )
    return shown


def main():
    warnings.simplefilter("ignore")
    torch.use_deterministic_algorithms(True, warn_only=True)  # This fills fresh memory with NaN.
    with kassay.emulate():  # The libraries ask for a driver as they are imported.
        faulty = [(name, entry) for name in ("fla", "gems") for entry in entries_of(name).values() if entry.confirmed]
    with gpu():
        JITFunction.run = lambda kernel, *args, **kwargs: interpreted(kernel.fn).run(*args, **kwargs)
        JITFunction.__call__ = lambda kernel, *args, **kwargs: interpreted(kernel.fn)(*args, **kwargs)
        interpreter.ASTTransformer.visit_BoolOp = elementwise_and
        assign = interpreter.ASTTransformer.visit_Assign
        interpreter.ASTTransformer.visit_Assign = lambda self, node: assign(self, self.generic_visit(node))
        # The interpreter has no libdevice.
        sys.modules["flag_gems.utils"].tl_extra_shim.pow = lambda x, power: functools.reduce(operator.mul, [x] * power)
        relauncher = sys.modules["flag_gems.utils.libentry"].LibEntry
        relauncher.run = lambda entry, *args, **kwargs: (entry.fn.run(*args, **kwargs), {})
        shown = [confirm(library, entry) for library, entry in faulty]
    sys.exit(0 if all(shown) else 1)


if __name__ == "__main__":
    main()
