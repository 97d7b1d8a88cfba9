"""Kernels under FpSan: what Triton does to them before its pass, and whose rules a launch follows."""

from dataclasses import replace
from typing import Any

from triton._C.libtriton import ir, passes

from kassay.engine import knobs
from kassay.engine.ir import Kernel, digest
from kassay.engine.session import Session
from kassay.numerics.fpsan.releases import Rules
from kassay.results import Finding, Verdict


def simplify(module: Any, options: Any) -> None:
    """Payloads depend on what is folded first, in IEEE arithmetic: 2.0 + 3.0 is the payload of 5.0, not a sum."""
    manager = ir.pass_manager(module.context)
    passes.common.add_inliner(manager)
    passes.common.add_canonicalizer(manager)
    if options.splits_dots:
        passes.ttgpuir.add_f32_dot_tc(manager, True)
    passes.common.add_sccp(manager)
    passes.common.add_canonicalizer(manager)
    manager.run(module, "simplify")


def rules_of_launch(session: Session, metadata: Any) -> Rules | None:
    """None if it computes on floats. `metadata` holds the options that the kernel was compiled with."""
    options = session.options
    if not knobs.names_fpsan(knobs.instrumentation_mode(metadata.instrumentation_mode, options)):
        return None
    rules = options.fpsan
    if options.arithmetic != "fpsan":
        homomorphic = getattr(metadata, "fpsan_homomorphic_casts", knobs.homomorphic_casts())
        rules = replace(rules, homomorphic_casts=rules.homomorphic_casts or homomorphic)
    message = f"Kernels computed on the payloads of {rules}. Compare what they wrote only with such payloads."
    if (note := Finding(kind="fpsan", verdict=Verdict.PASSED, message=message)) not in session.findings:
        session.findings.append(note)
    return rules


def instrumented(kernel: Kernel, rules: Rules | None) -> Kernel:
    if rules is None:
        return kernel
    return replace(kernel, fpsan=rules, digest=digest(kernel.body, rules), unpruned=None)
