"""The memory and time that the golden of attention takes on one long sequence.

python benchmarks/contracts/memory.py [TOKENS] [backward]
"""

import resource
import sys
import time

import torch

from kassay import contracts

tokens = int(sys.argv[1]) if len(sys.argv) > 1 else 16384
contract = contracts.attention(causal="bottom_right", backward="backward" in sys.argv)
inputs = contract.make_inputs(contract.case(B=1, HKV=1, G=1, SQ=tokens, SK=tokens))
torch.set_num_threads(1)
before, started = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, time.process_time()
out = contract.golden(*inputs)
if contract.backward:
    out.sum().backward()
grown = (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) / 2**10
print(f"{tokens:,} tokens: {grown:.0f} MiB more at the peak, {time.process_time() - started:.1f} s.", end=" ")
print(f"All scores at once would be {tokens**2 * 4 / 2**20:,.0f} MiB.")
