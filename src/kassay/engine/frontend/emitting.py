"""What the back end of any build of Triton does to hand the engine its TTIR."""

import math
from collections.abc import Mapping
from typing import Any

import triton
from triton._C.libtriton import ir

from kassay.engine.frontend.sessions import current
from kassay.engine.frontend.translation import EXACT
from kassay.engine.knobs import instrumentation_mode, names_fpsan
from kassay.engine.runtime.machine import generator_digest


def compiler_key() -> str:
    """Stands for Triton's own key, which takes half a second to hash its library."""
    return f"kassay-{triton.__version__}-{triton.__file__}-{generator_digest().hex()}"


def engine_options(given: Mapping[str, Any]) -> dict[str, Any]:
    """The options that the engine sets, whatever a launch has given."""
    # Triton parses the fields of the result again, when `debug` no longer says what the user asked for.
    asked = bool(given.get("asked_for_debug", given.get("debug")))
    mode = instrumentation_mode(given.get("instrumentation_mode") or "", current().options)
    return {
        "asked_for_debug": asked,
        # An assertion about floats says nothing of payloads, so there it is made only on request, as on a GPU.
        "debug": asked or not names_fpsan(mode),
        "sanitize_overflow": asked and given.get("sanitize_overflow") is not False,
        # Triton 3.9 warns if fusion is left to its default. The engine never fuses.
        "enable_fp_fusion": False,
        "instrumentation_mode": mode,
    }


def mark_exact(constant: Any, value: Any, dtype: Any, builder: Any) -> Any:
    """Pass a float constant through an extern call that names the source's value, which TTIR would round away."""
    if names_fpsan(builder.options.instrumentation_mode):
        return constant  # The mark would keep it from being folded.
    if dtype.is_floating() and not dtype.is_fp8() and isinstance(value, int | float) and 0 < abs(value) < math.inf:
        symbol = EXACT + float(value).hex()
        constant.handle = builder.create_extern_elementwise(
            "", "", symbol, [constant.handle], dtype.to_ir(builder), True
        )
    return constant


def printed(module: Any) -> str:
    # The bindings cannot ask for the generic form, but MLIR falls back to it for a module that does not verify, as
    # one with an unprefixed attribute does not.
    module.set_attr("generic", ir.builder(module.context).get_unit_attr())
    return module.str()
