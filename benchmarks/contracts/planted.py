# ruff: noqa: E501
"""Mistakes planted in kernels: the name that each should get, the kernel, and the edits to its source.

A kernel is a starter, or a file of kernels/, which are written in other ways. A name of None is a fault that matches
nothing, and so must get no diagnosis.
"""

from pathlib import Path

from kassay.workflows.new import source_of

RESCALE, SUM = "acc * rescale[:, None] +", "total * rescale +"
DIVIDE = "acc / tl.where(total == 0, 1.0, total)[:, None]"
CAUSAL = "(cols <= rows[:, None] + offset)"
SHIFT = 'tl.where(new_maximum == -float("inf"), 0.0, new_maximum)'
LSE = "maximum + tl.log(total)"
TOP_LEFT = ("offset = keys - queries", "offset = 0")
BASE_2 = (LSE, f"({LSE}) * 1.44269504")
MODULO = ("head // (heads // kv_heads)", "head % kv_heads")
CODES = "libdevice.rint(x / scale)"
LARGEST = "tl.maximum(largest, tl.max(tl.abs(x), axis=0))"
SILU = "(acc + bias) * tl.sigmoid(acc + bias)"
PER_TILE = (CODES, "libdevice.rint(x * 127.0 / tl.maximum(tl.max(tl.abs(x), axis=0), floor))")


def tiles(size):
    return "BLOCK_Q, BLOCK_K = 32, 32", f"BLOCK_Q, BLOCK_K = 16, {size}"


def block(size):
    return "BLOCK = 128", f"BLOCK = {size}"


# fmt: off
PLANTED = [
    ("top-left-causal", "attention", TOP_LEFT),
    ("bottom-right-causal", "attention", ('"bottom_right"', '"top_left"')),
    ("diagonal-hidden", "attention", (CAUSAL, "(cols < rows[:, None] + offset)")),
    ("position-within-tile", "attention", (CAUSAL, "(cols <= tl.arange(0, BLOCK_Q)[:, None] + offset)")),
    ("divided-twice", "attention", (DIVIDE, "acc / tl.where(total == 0, 1.0, total * total)[:, None]")),
    ("never-divided", "attention", (DIVIDE, "acc")),
    *(("accumulator-not-rescaled", "attention", (RESCALE, "acc +"), tiles(size)) for size in (16, 64, 128, 256)),
    ("sum-not-rescaled", "attention", (SUM, "total +")),
    ("nothing-rescaled", "attention", ("tl.exp(maximum - shift)", "tl.exp(shift - shift)")),
    ("lse-base-2", "attention", BASE_2),
    ("lse-without-max", "attention", (LSE, "tl.log(total)")),
    ("sum-for-lse", "attention", (LSE, "total")),
    ("top-left-causal lse-base-2", "attention", TOP_LEFT, BASE_2),
    ("other-scale", "attention", ("CONTRACT.score_scale", "value_width**-0.5")),
    ("empty-rows-nan", "attention", (DIVIDE, "acc / total[:, None]")),
    ("finite-mask", "attention", ('* scale, -float("inf"))', "* scale, -1e30)")),
    ("empty-rows-unhandled", "attention", (DIVIDE, f"{DIVIDE} + (total == 0)[:, None] * rows[:, None]")),
    ("epsilon-in-sum", "attention", (DIVIDE, "acc / (total + 1e-5)[:, None]")),
    ("max-not-subtracted", "attention", (SHIFT, "tl.zeros_like(maximum)"), ("tl.exp(maximum - shift)", "shift + 1"),
     (LSE, "tl.log(total)")),
    ("max-starts-at-zero", "attention", ('tl.full((BLOCK_Q,), -float("inf"), ', "tl.zeros((BLOCK_Q,), ")),
    ("heads-by-modulo", "attention_varlen", MODULO),
    ("first-kv-head-only", "attention_varlen", ("* kv_heads + kv_head)", "* kv_heads)")),
    ("window-off-by-one", "attention_varlen", ("behind < window", "behind <= window")),
    ("masked-tile-nan", "attention_varlen", (SHIFT, "new_maximum")),
    ("keys-at-query-offsets", "attention_varlen", ("((kv_start + cols", "((q_start + cols")),
    ("other-length-encoding", "attention_varlen", ('lengths="offsets"', 'lengths="ends"')),
    ("page-table-ignored", "attention_paged", ("page.to(tl.int64) * PAGE + cols % PAGE", "cols.to(tl.int64)")),
    ("scale-inverted", "attention_paged", ('"multiply"', '"divide"')),
    ("tail-dropped", "attention_paged", ("inside = cols < keys", "inside = cols < keys // PAGE * PAGE")),
    ("other-layout", "attention_paged", ("page_size=16", 'page_size=16, page_layout="PNSD"')),
    ("mask-inverted", "attention_masked", ("kept != 0", "kept == 0")),
    ("bias-and-scale-order", "attention_masked", ("tl.dot(q, tl.trans(k)) * scale + bias", "(tl.dot(q, tl.trans(k)) + bias) * scale")),
    ("sink-ignored", "attention_masked", ("1.0, tl.float32)", "0.0, tl.float32)"), ("tl.float32) + sink", "tl.float32) - 1e30"), ("acc / total[:, None]", DIVIDE)),
    ("sink-scaled", "attention_masked", ("head % heads)", "head % heads) * scale")),
    ("sink-per-tile", "attention_masked", ("1.0, tl.float32)", "0.0, tl.float32)"), (SUM, f"tl.exp(sink - new_maximum) + {SUM}")),
    ("sink-not-rescaled", "attention_masked", ("1.0, tl.float32)", "0.0, tl.float32)"), ("tl.float32) + sink", "tl.float32) - 1e30"),
     ("acc / total[:, None]", "acc / (total * tl.exp(tl.minimum(maximum - sink, 0)) + tl.exp(tl.minimum(sink - maximum, 0)))[:, None]")),
    ("kv-lengths-ignored", "attention_paged", ("tl.load(lengths_ptr + sequence)", "table_width * PAGE")),
    ("window-ignored", "attention_varlen", ("CONTRACT.window,", "2**20,")),
    ("sentinel-index-read", "attention_sparse", ("visible = cols >= 0", "visible, cols = entries < listed, tl.maximum(cols, 0)")),
    ("repeated-indices", "attention_sparse", ('"count"', '"once"')),
    ("gradient-not-summed-over-group", "attention_backward", ("range(group)", "range(group - 1, group)")),
    ("gradient-without-scale", "attention_backward", ("delta[:, None]) * scale", "delta[:, None])")),
    ("gradient-without-delta", "attention_backward", (" - delta[:, None]", "")),
    ("gradient-without-weights", "attention_backward", ("dproducts = weights *", "dproducts = visible *")),
    ("other-scale", "mla", ("CONTRACT.score_scale", "width**-0.5")),
    ("rope-part-dropped", "mla", (" + tl.dot(q_rope, tl.trans(k_rope))", "")),
    ("no-causal-mask", "mla", (" - (queries - 1 - query)", "")),
    ("other-partial-form", "split_kv_merge", ("acc += weight *", "acc += weight * tl.load(sums_ptr + slot) *")),
    ("maxima-ignored", "split_kv_merge", ("tl.exp(tl.load(maxima_ptr + slot) - shift)", "1.0")),
    ("unwritten-splits-read", "split_kv_merge", ("(partial, maxima, sums, counts)]", "(partial, maxima, sums, counts * 0 + len(sums))]")),
    ("heads-by-modulo", "linear_attention", ("head // (heads // key_heads)", "head % key_heads")),
    ("state-not-carried", "linear_attention", ("state = state * tl.exp(whole) + tl.dot(tl.trans(faded), v)", "state *= 0")),
    ("gate-shared-by-group", "linear_attention", ("gate_ptr + rows * heads + head", "gate_ptr + rows * heads + key_head")),
    ("gate-after-update", "linear_attention", ("decay[:, None] - decay,", "decay[:, None] - decay + gate,"), ("whole - decay", "whole - decay + gate")),
    ("not-quantised", "sage_attention", ("libdevice.rint(x * factor).to(tl.int8)", "x * factor")),
    ("partials-not-weighted", "split_kv_merge", ("acc += weight * tl.load(partial_ptr + slot * D + d)", "acc += tl.load(partial_ptr + slot * D + d)"),
     ('"unnormalised"', '"normalised"'), ("acc / tl.where(total == 0, 1.0, total)", "acc")),
    ("positions-ignored", "rope", ("(x, cos, sin, positions, out,", "(x, cos, sin, (positions * 0 + 1).cumsum(1) - 1, out,")),
    ("tile-crosses-groups", "grouped_matmul", ("    weight_ptr =", "    first, end = tl.cdiv(first, BLOCK) * BLOCK, tl.minimum(tl.cdiv(end, BLOCK) * BLOCK, m)\n    weight_ptr ="),
     ("out_ptr, n, k", "out_ptr, m, n, k"), ("out, n, k", "out, len(a), n, k")),
    ("other-activation", "matmul", ('"silu"', '"gelu"')),
    ("second-values-dropped", "dual_kv_attention", ("(v1 + v2)", "v1")),
    ("other-scale", "dual_kv_attention", ("CONTRACT.score_scale", "width**-0.5")),
    ("mean-over-padding", "sage_attention", ("tl.minimum(keys - start, BLOCK_K)", "BLOCK_K")),
    ("compensation-missing", "sage_attention", (" + compensation[:, None]", "")),
    ("tail-dropped", "matmul", ("range(0, k, BLOCK_K)", "range(0, k // BLOCK_K * BLOCK_K, BLOCK_K)")),
    ("accumulator-overwritten", "matmul", ("acc += tl.dot", "acc = tl.dot")),
    ("bias-after-activation", "matmul", (SILU, "acc * tl.sigmoid(acc) + bias")),
    ("other-broadcast", "matmul", ("bias_ptr + cols, mask=cols < n", "bias_ptr + rows, mask=rows < m")),
    ("activation-per-split", "matmul_split_k", ("tl.maximum(tl.sum(parts, axis=1) + bias, 0.0)",
     "tl.sum(tl.maximum(parts + bias[:, None] * (tl.arange(0, SPLITS) == 0), 0.0), axis=1)")),
    ("bias-per-split", "matmul_split_k", ("tl.sum(parts, axis=1) + bias", "tl.sum(parts + bias[:, None], axis=1)")),
    ("offset-after-scale", "matmul_split_k", ("(codes + offset) * scale", "codes * scale + offset")),
    ("first-group-scale", "matmul_split_k", ("// GROUP * n + cols", "* 0 + cols")),
    ("other-length-encoding", "grouped_matmul", ('"counts"', '"ends"')),
    ("empty-groups-skipped", "grouped_matmul", ("    first = 0\n", "    first, used = 0, 0\n"),
     ("        first += tl", "        used += (tl.load(counts_ptr + earlier) > 0).to(tl.int32)\n        first += tl"),
     ("group.to(tl.int64) * k", "used.to(tl.int64) * k")),
    ("branches-swapped", "glu", ("first * tl.sigmoid(first) * second", "second * tl.sigmoid(second) * first")),
    ("other-pairing", "glu", ("w_rows + cols", "w_rows + 2 * cols"), ("w_rows + n + cols", "w_rows + 2 * cols + 1")),
    *(("scale-per-tile", "row_quant", PER_TILE, block(size)) for size in (64, 256, 1024, 4096)),
    ("scale-from-one-tile", "row_quant", (LARGEST, "tl.max(tl.abs(x), axis=0)")),
    ("max-without-abs", "row_quant", ("tl.abs(x)", "x")),
    ("truncating-quantiser", "row_quant", (CODES, "(x / scale)")),
    ("floor-placement", "row_quant", ("tl.maximum(largest, floor) / 127.0", "tl.maximum(largest / 127.0, floor)")),
    ("padding-in-softmax", "softmax", ('other=-float("inf")', "other=0.0")),
    ("sum-not-rescaled", "softmax", ("total * tl.exp(maximum - shift)", "total"), block(1024)),
    ("masked-tile-nan", "softmax", (SHIFT, "new_maximum")),
    ("epsilon-placement", "rms_norm", ("/ width + eps)", "/ width) + eps")),
    ("weight-offset", "rms_norm", ("deviation * weight", "deviation * (1 + weight.to(tl.float32))")),
    ("padding-in-variance", "layer_norm", ("tl.where(cols < width, x - mean, 0.0)", "x - mean")),
    ("other-variance", "layer_norm", ("/ width + eps", "/ (width - 1) + eps")),
    ("other-epsilon", "layer_norm", ("CONTRACT.eps", "1e-6")),
    ("other-pairing", "rope", ("start + pairs, start + PAIRS + pairs", "start + 2 * pairs, start + 2 * pairs + 1")),
    ("rotation-reversed", "rope", ("- second * sin", "+ second * sin"), ("+ first * sin", "- first * sin")),
    ("mean-denominator", "cross_entropy", ("(targets != CONTRACT.ignore_index).sum()", "len(targets)")),
    # Kernels that share no lines with the starters.
    ("top-left-causal padding-in-softmax", "base_2_attention", ("shift = n_k - n_q", "shift = 0")),
    ("heads-by-modulo", "base_2_attention", ("h // (n_h // n_kv)", "h % n_kv")),
    ("lse-base-2", "base_2_attention", (" * 0.6931471805599453", "")),
    ("lse-mixed-bases", "base_2_attention", ("tl.log2(l)", "tl.log(l)")),
    ("exp2-without-log2e", "base_2_attention", (" * 1.4426950408889634", "")),
    ("divided-twice", "base_2_attention", ("o.to(Out.dtype.element_ty)", "(o / tl.where(l > 0, l, 1.0)[:, None]).to(Out.dtype.element_ty)")),
    ("other-layout", "base_2_attention", ('layout="BSND"', 'layout="BNSD"')),
    ("padding-in-softmax", "base_2_attention", ('causal="bottom_right", ', ""), ("j[None, :] <= i[:, None] + shift", "j[None, :] >= 0")),
    ("accumulator-not-rescaled", "chunked_torch_attention", ("acc * alpha", "acc")),
    ("sum-not-rescaled", "chunked_torch_attention", ("norm * alpha", "norm"), ("CHUNK = 64", "CHUNK = 512")),
    ("finite-mask", "chunked_torch_attention", ("HIDDEN = -torch.inf", "HIDDEN = -1e30")),
    ("padding-in-variance", "one_block_layer_norm", ("tl.where(live, x - mu, 0.0)", "x - mu")),
    ("mean-over-padding", "one_block_layer_norm", ("tl.sum(x) / n", "tl.sum(x) / N")),
    ("other-centring", "one_block_layer_norm", ("tl.sum(x) / n", "0.0")),
    ("normalised-per-tile", "chunked_torch_attention", ("norm, acc = norm * alpha + p.sum(-1, keepdim=True), acc * alpha + p @ values",
     "norm, acc = norm * 0 + 1, acc + s.softmax(-1).nan_to_num() @ values")),
    ("mask-ignored", "chunked_torch_attention", (".masked_fill(hidden, HIDDEN)", "")),
    ("empty-rows-zero", "chunked_torch_attention", ('mask="drop"', 'mask="drop", empty_rows="nan"')),
    ("heads-in-groups", "chunked_torch_attention", ('mask="drop"', 'mask="drop", head_mapping="modulo"')),
    ("one-future-key", "base_2_attention", ("j[None, :] <= i[:, None] + shift", "(j[None, :] <= i[:, None] + shift + 1) & (j < n_k)")),
    ("empty-row-lse", "base_2_attention", ("(m + tl.log2(l))", "tl.where(l > 0, m + tl.log2(l), float('inf'))")),
    ("statistics-per-tile", "one_block_layer_norm", ("i = tl.arange(0, N)", "i = tl.program_id(1) * N + tl.arange(0, N)"),
     ("/ n", "/ tl.sum(live.to(tl.float32))"), ("(x.shape[0],)", "(x.shape[0], triton.cdiv(x.shape[1], 1024))"),
     ("triton.next_power_of_2(x.shape[1])", "1024")),
    ("partials-not-weighted", "split_decoding", ("weights = lses.softmax(0)", "weights = lses.isfinite() / lses.isfinite().sum(0)")),
    ("maxima-ignored", "split_decoding", ("top + tl.log(total)", "tl.log(total)")),
    ("heads-by-modulo", "split_decoding", ("head // (H // HKV)", "head % HKV")),
    # Faults near to known ones.
    (None, "attention", ("offset = keys - queries", "offset = (keys - queries) // 2")),
    (None, "attention", (RESCALE, "acc * tl.sqrt(rescale)[:, None] +")),
    (None, "attention", TOP_LEFT, (DIVIDE, f"{DIVIDE} * 1.001")),
    (None, "attention", (LSE, f"({LSE}) * 1.44")),
    (None, "attention_varlen", ("head // (heads // kv_heads)", "kv_heads - 1 - head // (heads // kv_heads)")),
    (None, "attention_varlen", ("out, mask=rows", "tl.where(rows[:, None] == 2, float('nan'), out), mask=rows")),
    (None, "attention_varlen", ("behind < window", "behind < window - 2")),
    (None, "matmul", (SILU, "(acc - bias) * tl.sigmoid(acc + bias)")),
    (None, "matmul", (SILU, "acc * 0")),
    (None, "row_quant", ("/ 127.0", "/ 126.0")),
    (None, "softmax", ("/ total, mask", "/ total * float('nan'), mask")),
    (None, "layer_norm", ("/ width + eps", "/ (width + 1) + eps")),
]
# fmt: on


def planted_source(kernel, edits):
    own = Path(__file__).parent / "kernels" / f"{kernel}.py"
    source = own.read_text(encoding="utf-8") if own.exists() else source_of(kernel)
    for old, new in edits:
        assert old in source, f"{kernel} has no {old!r}"
        source = source.replace(old, new)
    return source
