"""Valid inputs for attention: ragged lengths, scattered pages, and masks and scores that find mistakes."""

import torch
from torch import Tensor

from kassay.contracts.attention_family import Attention
from kassay.contracts.goldens.base import Inputs, int32, uniform
from kassay.contracts.goldens.weighing import ramp
from kassay.contracts.lengths import encode, pages_needed
from kassay.contracts.specification import Sizes

_SINK_KEYS, _SPARE_PAGES, _LONG = 3, 2, 512
_PREFIX_KEYS, _MOST_TOKENS, _MOST_BLOCKS = (37, 293), (40, 300), (5, 21)
"""The last two are of a row's sparse indices. Over `_LONG` keys take the second of each, which no one tile holds."""


def draw_attention(spec: Attention, case: str, n: Sizes) -> Inputs:
    dtype, batch, shared, heads = getattr(torch, spec.dtype), n["B"], n["HKV"], n["HKV"] * n["G"]
    widths = {"k": spec.head_dim, "v": spec.value_dim or spec.head_dim}
    queries, keys = _lengths(spec, case, n)
    is_long = n["SK"] > _LONG
    q = torch.randn(batch, heads, n["SQ"], spec.head_dim)
    cache = {name: torch.randn(batch, shared, n["SK"], width) for name, width in widths.items()}
    _provoke(case, q, cache["k"], spec.score_scale)
    drawn = {"q": _laid_out(spec, q, queries).to(dtype), "sinks": torch.randn(heads) * 2 + 2}
    for name, lengths, encoding in (("q", queries, spec.q_encoding), ("kv", keys, spec.kv_encoding)):
        drawn[f"{name}_lengths"] = int32(encode(lengths, encoding or "counts"))
    table = drawn["block_table"] = _block_table(keys, spec.page_size or n["SK"])

    def stored(values: Tensor) -> Tensor:
        return _paged(spec, values, keys, table) if spec.page_size else _laid_out(spec, values, keys)

    for name, values in cache.items():
        for source, count in (("sink", _SINK_KEYS), ("prefix", _PREFIX_KEYS[is_long])):
            drawn[f"{source}_{name}"] = torch.randn(shared, count, widths[name]).to(dtype)
        if spec.kv_quant:
            per_token = spec.kv_scale_per == "token"
            step = uniform(0.02, 0.06, *(values.shape[:3] if per_token else (shared, 1)))
            values = (values / step[..., None]).round().clamp(-127, 127)
            step = stored(step) if per_token else step[:, 0]
            drawn[f"{name}_scale"] = step if spec.kv_quant == "multiply" else 1 / step
        drawn[name] = stored(values).to(torch.int8 if spec.kv_quant else dtype)
    prefix = _PREFIX_KEYS[is_long] * spec.shared_prefix
    # The key that each row is sure to see, if any is.
    rows, ends = torch.arange(n["SQ"]), torch.tensor(keys)[:, None] + prefix
    diagonal = rows + (ends - torch.tensor(queries)[:, None] if spec.causal == "bottom_right" else prefix)
    diagonal = torch.minimum(diagonal, ends - 1).clamp(min=0)
    if spec.mask:
        drawn["mask"] = _kept(spec, diagonal, prefix + n["SK"]) == (spec.mask == "keep")
    if spec.bias:
        drawn["bias"] = torch.randn(batch, heads, n["SQ"], prefix + n["SK"]).to(dtype)
    if spec.sparse:
        drawn["indices"] = _indices(spec, diagonal, ends, is_long=is_long)
    return drawn


def _lengths(spec: Attention, case: str, n: Sizes) -> tuple[list[int], list[int]]:
    """They follow from the sizes alone, so that another draw has the same shapes."""
    queries, keys = [n["SQ"]] * n["B"], [n["SK"]] * n["B"]
    for index in range(0 if case == "one-past-a-page" else n["B"] - 1):
        if spec.q_encoding:
            queries[index] = n["SQ"] * (1 + index % 3) // 4 or 1
        if spec.kv_encoding:
            least = queries[index] if spec.empty_rows == "never" and spec.causal else 1
            keys[index] = max(n["SK"] * (3 - index % 3) // 5, least)
    if case == "empty-sequences" and n["B"] > 3:
        keys[0] = keys[2] = 0
        if spec.q_encoding:
            queries[0] = queries[1] = 0
    return queries, keys


def _provoke(case: str, q: Tensor, k: Tensor, scale: float) -> None:
    """Column 0 of q and k adds a chosen term to each score."""
    unit = 1 / (scale or 1.0)
    if case == "rising-maximum":
        q[..., 0], k[..., 0] = unit, 4 * ramp(k.shape[2])
    elif case == "extreme-scores":
        # The last two rows are past where exp underflows and overflows, even in float64.
        q[..., 0], k[..., 0] = 0.0, 2.5
        q[:, :, -1, 0], q[:, :, -2:-1, 0] = 320 * unit, -320 * unit


def _laid_out(spec: Attention, padded: Tensor, lengths: list[int]) -> Tensor:
    if spec.layout == "TND":
        return torch.cat([each[:, :length].transpose(0, 1) for each, length in zip(padded, lengths, strict=True)])
    return padded.transpose(1, 2) if spec.layout == "BSND" else padded


def _block_table(lengths: list[int], page_size: int) -> Tensor:
    """Pages in a random order. Unused entries name a spare page, so that loading one is wrong but not unsafe."""
    free = torch.randperm(pages_needed(lengths, page_size) + _SPARE_PAGES).tolist()
    owned = [[free.pop() for _ in range(pages_needed([length], page_size))] for length in lengths]
    return int32([pages + free[:1] * (max(map(len, owned)) - len(pages)) for pages in owned])


def _paged(spec: Attention, padded: Tensor, lengths: list[int], table: Tensor) -> Tensor:
    """Slots that no sequence owns hold other tokens' values, as a cache that has been used does."""
    size, tokens = spec.page_size or 1, padded.transpose(1, 2)
    pool = tokens.flatten(0, 1)
    cache = pool[torch.randint(len(pool), (pages_needed(lengths, size) + _SPARE_PAGES, size))]
    for index, length in enumerate(lengths):
        positions = torch.arange(length)
        cache[table[index].long()[positions // size], positions % size] = tokens[index, :length]
    return cache.transpose(1, 2) if spec.page_layout == "PNSD" else cache


def _kept(spec: Attention, diagonal: Tensor, keys: int) -> Tensor:
    kept = torch.rand(*diagonal.shape, keys) < 0.7
    kept[:, 2::3, : keys * 3 // 4] = False  # These rows start with tiles that are wholly masked.
    if spec.empty_rows == "never":
        return kept.scatter(2, diagonal[..., None], True)
    kept[:, 1::7] = False
    return kept


def _indices(spec: Attention, diagonal: Tensor, ends: Tensor, *, is_long: bool) -> Tensor:
    """Unsorted, with -1 among them."""
    unit, most = (spec.sparse_block, _MOST_BLOCKS[is_long]) if spec.sparse == "blocks" else (1, _MOST_TOKENS[is_long])
    units = (ends[..., None] + unit - 1) // unit
    # One index from each of so many runs makes them distinct, with no array of all keys for each query.
    starts, stops = ((torch.arange(most) + step) * units // most for step in (0, 1))
    indices = starts + (torch.rand(*diagonal.shape, most, dtype=torch.float64) * (stops - starts)).long()
    unused = (starts == stops) | (torch.rand(indices.shape) < 0.2)
    if spec.empty_rows == "never":
        own = diagonal[..., None] // unit
        holds_own = (starts <= own) & (own < stops)
        indices, unused = torch.where(holds_own, own, indices), unused & ~holds_own
    else:
        unused[:, 3::7] = True
    indices = indices.masked_fill(unused, -1)
    if spec.duplicates != "never":
        indices = torch.cat([indices, indices.amax(-1, keepdim=True)], -1)
    return indices[..., torch.randperm(indices.shape[-1])].int()
