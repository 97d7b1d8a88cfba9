"""Known operators: what each must compute, and the cases on which kernels go wrong. Importing it loads no torch.

`contracts.attention(causal="bottom_right")` is a contract, and so is each name here. docs/contracts.md has the options.
"""

from difflib import get_close_matches

from kassay.contracts.attention_family import (
    Attention,
    DualKvAttention,
    LinearAttention,
    Mla,
    SageAttention,
    SplitKvMerge,
)
from kassay.contracts.lengths import pages_needed
from kassay.contracts.matmul_family import Glu, GroupedMatmul, Matmul
from kassay.contracts.row_family import CrossEntropy, LayerNorm, RmsNorm, Rope, RowQuant, Softmax
from kassay.contracts.specification import Contract
from kassay.errors import UsageError

__all__ = [
    "CONTRACTS",
    "Contract",
    "attention",
    "cross_entropy",
    "dual_kv_attention",
    "find",
    "glu",
    "grouped_matmul",
    "layer_norm",
    "linear_attention",
    "matmul",
    "mla",
    "pages_needed",
    "rms_norm",
    "rope",
    "row_quant",
    "sage_attention",
    "softmax",
    "split_kv_merge",
]

attention = Attention
mla = Mla
split_kv_merge = SplitKvMerge
linear_attention = LinearAttention
dual_kv_attention = DualKvAttention
sage_attention = SageAttention
matmul = Matmul
grouped_matmul = GroupedMatmul
glu = Glu
row_quant = RowQuant
softmax = Softmax
rms_norm = RmsNorm
layer_norm = LayerNorm
rope = Rope
cross_entropy = CrossEntropy

_ATTENTION = (Attention, Mla, SplitKvMerge, LinearAttention, DualKvAttention, SageAttention)
_OTHERS = (Matmul, GroupedMatmul, Glu, RowQuant, Softmax, RmsNorm, LayerNorm, Rope, CrossEntropy)
CONTRACTS: dict[str, type[Contract]] = {kind.name: kind for kind in (*_ATTENTION, *_OTHERS)}


def find(name: str) -> Contract:
    """A contract with its default options."""
    if name not in CONTRACTS:
        guess = "".join(f" Did you mean {each}?" for each in get_close_matches(name, CONTRACTS, n=1))
        raise UsageError(f"There is no contract {name!r}.{guess} The contracts are {', '.join(CONTRACTS)}.")
    return CONTRACTS[name]()
