"""The Triton functions that the expressions of `rewrite_pairs.py` call."""

import triton
import triton.language as tl

INF = tl.constexpr(float("inf"))


@triton.jit
def softmax(x):
    p = tl.exp(x - tl.max(x))
    return p / tl.sum(p)


@triton.jit
def softmax2(x):
    p = tl.exp2(x - tl.max(x))
    return p / tl.sum(p)


@triton.jit
def attend(x, v):
    p = tl.exp(x - tl.max(x))
    return tl.sum(p * v) / tl.sum(p)


@triton.jit
def attend_zeroing(x, v, seen):
    p = tl.where(seen, tl.exp(x - tl.max(x)), 0.0)
    return tl.sum(p * v) / tl.sum(p)


@triton.jit
def online(xs, vs, stop, RESCALE: tl.constexpr = True):
    peak, total, acc = -float("inf"), 0.0, 0.0
    for start in range(0, stop, 32):
        j = start + tl.arange(0, 32)
        x = tl.load(xs + j, j < stop, -INF)
        new_peak = tl.maximum(peak, tl.max(x))
        fade, p = tl.exp(peak - new_peak), tl.exp(x - new_peak)
        if RESCALE:
            acc *= fade
        acc += tl.sum(p * tl.load(vs + j, j < stop, 0.0))
        peak, total = new_peak, total * fade + tl.sum(p)
    return acc / total


@triton.jit
def partials(x, v):
    x = tl.reshape(x, (4, 32))
    peaks = tl.max(x, 1)
    p = tl.exp(x - peaks[:, None])
    return peaks, tl.sum(p, 1), tl.sum(p * tl.reshape(v, (4, 32)), 1)


@triton.jit
def split(x, v):
    peaks, totals, accs = partials(x, v)
    fade = tl.exp(peaks - tl.max(peaks))
    return tl.sum(accs * fade) / tl.sum(totals * fade)


@triton.jit
def lse(x):
    return tl.max(x) + tl.log(tl.sum(tl.exp(x - tl.max(x))))


@triton.jit
def lse2(x):
    return tl.max(x) + tl.log2(tl.sum(tl.exp2(x - tl.max(x))))


@triton.jit
def partial_lse(x):
    peaks, totals, _ = partials(x, x)
    return peaks + tl.log(totals)


@triton.jit
def merge(x, v, unit):
    peaks, totals, accs = partials(x, v)
    logs = (peaks + tl.log(totals)) * unit
    return tl.sum(accs / totals * tl.exp(logs - lse(logs)))


@triton.jit
def _join(peak, total, other_peak, other_total):
    new_peak = tl.maximum(peak, other_peak)
    return new_peak, total * tl.exp(peak - new_peak) + other_total * tl.exp(other_peak - new_peak)


@triton.jit
def tiled_softmax(x):
    peaks, totals, _ = partials(x, x)
    peak, total = tl.reduce((peaks, totals), 0, _join)
    return tl.exp(x - peak) / total


@triton.jit
def serial_max(xs, count):
    peak = tl.load(xs)
    for j in range(1, count):
        peak = tl.maximum(peak, tl.load(xs + j))
    return peak


@triton.jit
def serial_softmax(xs, x, i, count):
    peak, total = serial_max(xs, count), 0.0
    for j in range(count):
        total += tl.exp(tl.load(xs + j) - peak)
    return tl.where(i < count, tl.exp(x - peak) / total, 0.0)


@triton.jit
def serial_sum(xs, count, DTYPE: tl.constexpr):
    total = tl.zeros((), DTYPE)
    for j in range(count):
        total = (total + tl.load(xs + j)).to(DTYPE)
    return total


@triton.jit
def variance(x, count):
    centred = x - tl.sum(x) / count
    return tl.sum(centred * centred) / count


@triton.jit
def one_pass_variance(x, count):
    mean = tl.sum(x) / count
    return tl.sum(x * x) / count - mean * mean


@triton.jit
def welford(xs, count):
    mean, squares = 0.0, 0.0
    for j in range(count):
        x = tl.load(xs + j)
        step = x - mean
        mean += step / (j + 1)
        squares += step * (x - mean)
    return squares / count


@triton.jit
def cube(x):
    return x * x * x


@triton.jit
def rotate(x, v, skipped):
    for step in range(160):
        if step != skipped:
            x, v = x * 0.8 - v * 0.6, x * 0.6 + v * 0.8
    return x
