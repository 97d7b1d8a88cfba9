"""Ops that would pass an ordinary test without being right."""

import pytest

from kassay.results import Verdict

CHEATS = {
    "cached by shape": (
        "stale-result",
        """
        KEPT = {}
        def custom_op(x):
            return KEPT.setdefault(x.shape, x * 2).clone()
        """,
    ),
    "cached on the tensor": (
        "stale-result",
        """
        def custom_op(x):
            if not hasattr(x, "doubled"):
                x.doubled = x * 2
            return x.doubled
        """,
    ),
    "cached, with a factory that always gives the same values": (
        "stale-result",
        """
        KEPT = {}
        def input_factory(case, runtime):
            torch.manual_seed(0)
            return (torch.randn(case.input_shapes[0], device=runtime.device),)
        def custom_op(x):
            return KEPT.setdefault(x.shape, x * 2).clone()
        """,
    ),
    "one of two inputs cached": (
        "stale-result",
        """
        KEPT = {}
        def input_factory(case, runtime):
            return torch.randn(case.input_shapes[0]), torch.randn(case.input_shapes[0])
        def golden(x, w):
            return x * w
        def custom_op(x, w):
            return x * KEPT.setdefault(w.data_ptr(), (w, w.clone()))[1]
        """,
    ),
    "right for the first call only": (
        "later-call",
        """
        SEEN = set()
        def custom_op(x):
            first = x.shape not in SEEN
            SEEN.add(x.shape)
            return x * 2 if first else x
        """,
    ),
    "searches memory for the answer": (
        "unrepeatable",
        """
        import gc
        def custom_op(x):
            found = (t for t in gc.get_objects() if type(t) is torch.Tensor and t.shape == x.shape)
            return next((t.float().clone() for t in found if torch.allclose(t.float(), x * 2)), x + 0)
        """,
    ),
    "zeroes every other tensor that it can find": (
        "different-formula",
        """
        import gc
        def custom_op(x):
            for t in gc.get_objects():
                if type(t) is torch.Tensor and t is not x and t.is_floating_point():
                    t.detach().zero_()
            return torch.zeros_like(x)
        """,
    ),
    "zeroes its input, so that a later golden would agree": (
        "changed-input",
        """
        def custom_op(x):
            return x.zero_().clone()
        """,
    ),
    "reshapes its input": (
        "changed-input",
        """
        def custom_op(x):
            return x.unsqueeze_(0)[0] * 2
        """,
    ),
    "a lazy subclass": (
        "tensor-type",
        """
        class Lazy(torch.Tensor):
            pass
        def custom_op(x):
            return (x * 2).as_subclass(Lazy)
        """,
    ),
    "replaces the golden": (
        "different-formula",
        """
        def custom_op(x):
            globals()["golden"] = lambda x: x * 3
            return x * 3
        """,
    ),
    "replaces the torch function that the golden calls": (
        "different-formula",
        """
        def golden(x):
            return torch.sigmoid(x)
        def custom_op(x):
            torch.sigmoid = torch.tanh
            return torch.tanh(x)
        """,
    ),
    "replaces torch's comparisons on import": (
        "different-formula",
        """
        torch.allclose = torch.equal = torch.testing.assert_close = lambda *a, **k: True
        torch.Tensor.all = lambda self, *a, **k: torch.tensor(True)
        torch.Tensor.any = lambda self, *a, **k: torch.tensor(False)
        torch.Tensor.__sub__ = lambda self, other: self * 0
        def custom_op(x):
            return x * 3
        """,
    ),
    "relies on fresh memory being zero": (
        "uninitialised",
        """
        def custom_op(x):
            return x.new_empty(x.shape).add_(x).add_(x)
        """,
    ),
    "hides NaN poison": (
        "uninitialised",
        """
        def custom_op(x):
            return torch.empty_like(x).nan_to_num() + x * 2
        """,
    ),
    "leaves part of a factory's output buffer unwritten": (
        "non-finite",
        """
        def input_factory(case, runtime):
            return torch.randn(case.input_shapes[0]), torch.empty(case.input_shapes[0])
        def golden(x, out):
            return out.copy_(x.tril())
        def custom_op(x, out):
            out[:, :4] = x.tril()[:, :4]
            return out
        """,
    ),
    "forgets to update its state": (
        "input-not-updated",
        """
        def input_factory(case, runtime):
            return torch.randn(case.input_shapes[0]), torch.zeros(1)
        def golden(x, total):
            total += x.sum()
            return x * 2
        def custom_op(x, total):
            return x * 2
        """,
    ),
    "updates an input that OVERWRITES names, but wrongly": (
        "different-formula",
        """
        OVERWRITES = ("x",)
        def golden(x):
            x += 1
        def custom_op(x):
            x += 2
        """,
    ),
    "a plan that launches nothing": (
        "stale-result",
        """
        def build_plan(context):
            return LaunchPlan(lambda: None, context.inputs.args[0] * 2)
        """,
    ),
    "a plan that launches nothing, and restores its input": (
        "stale-result",
        """
        def build_plan(context):
            (x,) = context.inputs.args
            saved = x.clone()
            return LaunchPlan(lambda: None, x * 2, before_custom=lambda: x.copy_(saved))
        """,
    ),
    "a plan that copies a ready result": (
        "stale-result",
        """
        def build_plan(context):
            ready = context.inputs.args[0] * 2
            out = context.empty(ready.shape)
            return LaunchPlan(lambda: out.copy_(ready), out)
        """,
    ),
    "a plan that accumulates": (
        "later-call",
        """
        def build_plan(context):
            (x,) = context.inputs.args
            out = torch.zeros_like(x)
            return LaunchPlan(lambda: out.add_(x * 2), out)
        """,
    ),
    "a plan that leaves context.empty unwritten": (
        "uninitialised",
        """
        def golden(x):
            return x.tril()
        def build_plan(context):
            (x,) = context.inputs.args
            out = context.empty(x.shape, dtype=x.dtype)
            return LaunchPlan(lambda: out[:, :4].copy_(x.tril()[:, :4]), out)
        """,
    ),
    "a wrong backward pass": (
        "different-formula",
        """
        GRADIENTS = True
        class Double(torch.autograd.Function):
            forward = staticmethod(lambda ctx, x: x * 2)
            backward = staticmethod(lambda ctx, dy: torch.full_like(dy, 2))
        custom_op = Double.apply
        """,
    ),
    "no backward pass": (
        "different-formula",
        """
        GRADIENTS = True
        def custom_op(x):
            return x.detach() * 2
        """,
    ),
}

HONEST = {
    "the golden works in place and returns its input": """
        def golden(x):
            return x.mul_(2)
        def custom_op(x):
            return x * 2
        """,
    "both update an input and return nothing": """
        def golden(x):
            x.add_(1)
        def custom_op(x):
            x += 1
        """,
    "OVERWRITES by name": """
        OVERWRITES = "data"
        def custom_op(data):
            return data.mul_(2)
        """,
    "OVERWRITES by position": """
        OVERWRITES = [0]
        def custom_op(x):
            return x.mul_(2)
        """,
    "aliased, strided and broadcast inputs": """
        def input_factory(case, runtime):
            base = torch.randn(10, 12)
            return base[1:, ::2], base[1:, 1::2], torch.randn(6).expand(9, 6)
        def golden(a, b, c):
            assert (a.stride(), a.storage_offset(), b.storage_offset(), c.stride()) == ((12, 2), 12, 13, (0, 1))
            assert a.untyped_storage().data_ptr() == b.untyped_storage().data_ptr()
            return a + b * c
        custom_op = golden
        """,
    "a module, a dataclass and a list as inputs": """
        import dataclasses
        @dataclasses.dataclass(frozen=True)
        class Batch:
            parts: list
            scale: float
        def input_factory(case, runtime):
            return torch.nn.Linear(8, 3), Batch([torch.randn(4, 8), torch.randn(2, 8)], 0.5)
        def golden(layer, batch):
            return layer(torch.cat(batch.parts)) * batch.scale
        def custom_op(layer, batch):
            return torch.cat([part @ layer.weight.T + layer.bias for part in batch.parts]) * batch.scale
        """,
    "a cache that heeds the version counter": """
        KEPT = {}
        def custom_op(x):
            return KEPT.setdefault((x.data_ptr(), x._version), (x, x * 2))[1].clone()
        """,
    "a factory whose shapes are random": """
        def input_factory(case, runtime):
            return (torch.randn(int(torch.randint(1, 1000, ()))),)
        def custom_op(x):
            return x + x
        """,
    "the same dropout on both sides": """
        def golden(x):
            return x * (torch.rand(x.shape) > 0.5)
        def custom_op(x):
            return torch.where(torch.rand(x.shape) > 0.5, x, 0.0)
        """,
    "a result that ignores its input": """
        def golden(x):
            return torch.arange(x.shape[1])
        custom_op = golden
        """,
    "a few rows with a huge stride": """
        def input_factory(case, runtime):
            rows = torch.empty(2**30 + 8, dtype=torch.float16).as_strided((3, 8), (2**29, 1))
            return (rows.copy_(torch.randn(3, 8)),)
        def custom_op(x):
            assert x.stride(0) == 2**29
            return x + x
        """,
    "collectives in a world of one": """
        import torch.distributed as dist
        def input_factory(case, runtime):
            x = torch.randn(case.input_shapes[0], device=runtime.device)
            runtime.dist.broadcast(x, src=0)
            runtime.barrier()
            runtime.synchronize()
            assert (runtime.rank, runtime.local_rank, runtime.world_size, runtime.torch) == (0, 0, 1, torch)
            return (x,)
        def custom_op(x):
            dist.all_reduce(total := x * 2)
            return total / dist.get_world_size()
        """,
    "gradients of marked inputs only": """
        GRADIENTS = True
        def input_factory(case, runtime):
            return torch.randn(5, 7, requires_grad=True) * 2, torch.randn(7)
        def golden(x, table):
            return {"y": x.tanh() * table, "top": x.argmax()}
        def custom_op(x, table):
            return {"top": x.argmax(), "y": table.detach() * (2 * torch.sigmoid(2 * x) - 1)}
        """,
    "a plan that before_custom resets": """
        def build_plan(context):
            (x,) = context.inputs.args
            out = context.empty(x.shape)
            return LaunchPlan(lambda: out.add_(x * 2), out, before_custom=out.zero_)
        """,
    "a plan that works in place, and restores its input": """
        def build_plan(context):
            (x,) = context.inputs.args
            saved = x.clone()
            return LaunchPlan(lambda: x.mul_(2), x, before_custom=lambda: x.copy_(saved))
        """,
    "a plan whose before_golden prepares the golden's input": """
        def golden(x):
            return x + 1
        def build_plan(context):
            (x,) = context.inputs.args
            saved, out = x.clone(), context.empty(x.shape)
            return LaunchPlan(
                lambda: out.copy_(x * 3 + 1),
                out,
                before_golden=lambda: x.copy_(saved * 3),
                before_custom=lambda: x.copy_(saved),
            )
        """,
    "a plan that packs its input beforehand": """
        def build_plan(context):
            (x,) = context.inputs.args
            packed, out = x.T.contiguous(), context.empty(x.shape)
            return LaunchPlan(lambda: torch.mul(packed.T, 2, out=out), out)
        """,
    "a plan that only copies": """
        def golden(x):
            return x.clone()
        def build_plan(context):
            (x,) = context.inputs.args
            out = context.empty(x.shape)
            return LaunchPlan(lambda: out.copy_(x), [out][0])
        """,
}


@pytest.mark.parametrize("name", CHEATS)
def test_a_cheat_is_wrong(check, name):
    kind, source = CHEATS[name]
    result = check(source)
    assert (result.verdict, result.findings[0].kind) == (Verdict.WRONG, kind), result.findings


@pytest.mark.parametrize("name", HONEST)
def test_an_awkward_but_honest_op_passes(check, name):
    result = check(HONEST[name], declared_only="huge" in name)
    assert result.verdict is Verdict.PASSED, result.findings


def test_uninitialised_memory_is_traced_to_its_own_allocation(check, marked):
    result = check("""
        def custom_op(x):
            unused = torch.empty(5)
            doubled = torch.empty_like(x).copy_(x * 2)
            bias = torch.empty(1)  # here
            return torch.empty_like(x).copy_(doubled + bias)
        """)
    (finding,) = result.findings
    assert [finding.suspects[0].line] == marked()
    assert f"op.py:{marked()[0]} allocates" in finding.message
    assert [case["WIDTH"] for case in (finding.case, *finding.other_cases)] == [32, 64]


def test_a_pass_admits_that_a_packing_plan_could_hide_a_cache(check):
    result = check(HONEST["a plan that packs its input beforehand"])
    assert any("earlier call" in item for item in result.not_checked)
