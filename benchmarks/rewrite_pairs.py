"""Pairs of Triton expressions: rewrites that keep a formula, and faults that change it.

An expression sees one row: `x` and `v` (tiles), `xs` and `vs` (their pointers), `i` (the columns), `row`, and `scale`
(a float argument of the launch). It may call the functions of `rewrite_parts.py`.
"""

import math
from dataclasses import dataclass

import numpy


@dataclass(frozen=True)
class Pair:
    name: str
    first: str
    second: str
    width: int = 128
    scales: tuple[float, float] = (1.0, 1.0)


def single(number: float) -> float:
    return float(numpy.float32(number))


ATTEND = "tl.sum(softmax(x) * v)"
CAUSAL = "attend(tl.where(i <= row * 7, x, -INF), v)"
LSE = "lse(x)"
GELU = "0.5 * x * (1 + libdevice.tanh(0.7978845608028654 * (x + 0.044715 * x * x * x)))"
GELU_ERF = "0.5 * x * (1 + tl.erf(x / 1.4142135623730951))"
NORM = "x * tl.rsqrt(tl.sum(x * x) / 128 + {})"
CODES = "x / (tl.max(tl.abs(x)) / 127)"
POSITIVE = "(v * v + 0.1)"
EXP, EXP2 = "softmax(x * scale)", "softmax2(x * scale)"

REWRITES = [
    Pair("sum reordered", "tl.sum(x)", "tl.sum(tl.sum(tl.reshape(x, (8, 16)), 0))"),
    Pair("x/2 : x*0.5", "x / 2", "x * 0.5"),
    Pair("sum/768 : sum*f32(1/768)", "tl.sum(x) / 768", "tl.sum(x) * scale", scales=(1.0, single(1 / 768))),
    Pair("x+x : 2x", "x + x", "2 * x"),
    Pair("x/sqrt(v) : x*rsqrt(v)", f"x / tl.sqrt{POSITIVE}", f"x * tl.rsqrt{POSITIVE}"),
    Pair("exp : exp2", "tl.exp(x)", "tl.exp2(x * 1.44269504)"),
    Pair("s/sqrt(96) : folded with log2e", "softmax(x / tl.sqrt(96.0))", EXP2, scales=(1, 1.44269504 / math.sqrt(96))),
    Pair("arbitrary scale : folded with log2e", EXP, EXP2, scales=(0.3172819, 0.3172819 * 1.44269504)),
    Pair("divide first : online", ATTEND, "online(xs, vs, 128)"),
    Pair("divide last : online", "attend(x, v)", "online(xs, vs, 128)"),
    Pair("softmax*V : split-KV", ATTEND, "split(x, v)"),
    Pair("unshifted softmax : shifted", "tl.exp(x) / tl.sum(tl.exp(x))", "softmax(x)"),
    Pair("causal : add -1e6", CAUSAL, "attend(x + tl.where(i <= row * 7, 0, -1e6), v)"),
    Pair("causal : add -inf", CAUSAL, "attend(x + tl.where(i <= row * 7, 0, -INF), v)"),
    Pair("causal : where(p, 0)", CAUSAL, "attend_zeroing(x, v, i <= row * 7)"),
    Pair("causal : skipped blocks", CAUSAL, "online(xs, vs, row * 7 + 1)"),
    Pair("row max : padded with -inf", "serial_max(xs, 100)", "tl.max(tl.load(xs + i, i < 100, -INF))"),
    Pair("softmax : padded with -inf", "serial_softmax(xs, x, i, 100)", "softmax(tl.load(xs + i, i < 100, -INF))"),
    Pair("lse : in base 2", LSE, "lse2(x * 1.44269504) * 0.69314718"),
    Pair("lse : of partial lse", LSE, "lse(partial_lse(x))"),
    Pair("softmax*V : merge by lse", ATTEND, "merge(x, v, 1.0)"),
    Pair("log(softmax) : x-lse", "tl.log(softmax(x))", "x - lse(x)"),
    Pair("sigmoid, two spellings", "1 / (1 + tl.exp(-x))", "tl.exp(x) / (1 + tl.exp(x))"),
    Pair("silu, two spellings", "x * tl.sigmoid(x)", "x / (1 + tl.exp(-x))"),
    Pair("tanh : 2 sigmoid(2x)-1", "libdevice.tanh(x)", "2 * tl.sigmoid(2 * x) - 1"),
    Pair("gelu-tanh : x sigmoid(2u)", GELU, "x * tl.sigmoid(2 * 0.7978845608 * (x + 0.044715 * x * x * x))"),
    Pair("gelu-tanh : multiplied out", GELU, "x / 2 * (1 + libdevice.tanh(x * (0.7978845608 + 0.0356774081 * x * x)))"),
    Pair("gelu-erf : 0.70710678", GELU_ERF, "0.5 * x * (1 + tl.erf(x * 0.70710678))"),
    Pair("max : where", "tl.maximum(x, 0.0)", "tl.where(x > 0, x, 0.0)"),
    Pair("abs : where", "tl.abs(x)", "tl.where(x < 0, -x, x)"),
    Pair("clamp : nested where", "tl.clamp(x, -0.3, 6.0)", "tl.where(x < -0.3, -0.3, tl.where(x > 6, 6.0, x))"),
    Pair("two-pass variance : Welford", "variance(x, 128)", "welford(xs, 128)"),
    Pair("two-pass : one-pass at mean 1000", "variance(x + 1000, 128)", "one_pass_variance(x + 1000, 128)"),
    Pair(
        "no cast : through bf16, fp16", "x * v * 0.3", "((x * v).to(tl.bfloat16).to(tl.float32) * 0.3).to(tl.float16)"
    ),
    Pair("softmax twice : online", "softmax(softmax(x))", "tiled_softmax(tiled_softmax(x))"),
    Pair("softmax four deep : online", "softmax(" * 4 + "x))))", "tiled_softmax(" * 4 + "x))))"),
    Pair("attention after silu", "attend(x * tl.sigmoid(x), v)", "split(x / (1 + tl.exp(-x)), v)"),
    Pair("softcap", "attend(30 * libdevice.tanh(x / 30), v)", "split(60 * tl.sigmoid(x * (2 / 30)) - 30, v)"),
    Pair("i//3 : floor(i/3)", "x * (i // 3)", "x * tl.floor(i.to(tl.float32) / 3)"),
    Pair("i//49 : floor(i*(1/49))", "x * (i // 49)", "x * tl.floor(i.to(tl.float32) * (1 / 49))"),
    Pair("float(i+3) : float(i)+3", "x * (i + 3).to(tl.float32)", "x * (i.to(tl.float32) + 3)"),
    Pair("rint, two scalings", f"libdevice.rint({CODES})", "libdevice.rint(x * (127 / tl.max(tl.abs(x))))"),
    Pair("truncation, two scalings", f"({CODES}).to(tl.int32)", "(x * (127 / tl.max(tl.abs(x)))).to(tl.int32)"),
    Pair("rsqrt^3 : rsqrt/v", f"cube(tl.rsqrt{POSITIVE})", f"tl.rsqrt{POSITIVE} / {POSITIVE}"),
    Pair("sqrt(x^2) : abs", "tl.sqrt(x * x)", "tl.abs(x)"),
    Pair("exp(log(v)/2) : sqrt", f"tl.exp(0.5 * tl.log{POSITIVE})", f"tl.sqrt{POSITIVE}"),
    Pair("three constants folded", "x * 0.123 * 0.457 * 0.891", "x * scale", scales=(1, single(0.123 * 0.457 * 0.891))),
]

FAULTS = [
    Pair("missed accumulator rescale", ATTEND, "online(xs, vs, 128, False)"),
    Pair("causal mask off by one", CAUSAL, "attend(tl.where(i <= row * 7 + 1, x, -INF), v)"),
    Pair("last of 4096 dropped from sum", "tl.sum(x)", "tl.sum(tl.load(xs + i, i < 4095, 0.0))", width=4096),
    Pair("last of 4096 dropped from softmax*V", ATTEND, "online(xs, vs, 4095)", width=4096),
    Pair("last of 4096 dropped from max", "tl.max(x)", "tl.max(tl.load(xs + i, i < 4095, -INF))", width=4096),
    Pair("eps 1e-5 : 1e-6", NORM.format(1e-5), NORM.format(1e-6)),
    Pair("eps 1e-12 : 1e-13", NORM.format(1e-12), NORM.format(1e-13)),
    Pair("a stray 1e-20", "x / (x * x + 1 + 1e-20)", "x / (x * x + 1)"),
    Pair("variance /N : /(N-1)", "variance(x, 128)", "variance(x, 128) * 128 / 127"),
    Pair(
        "softmax padded with 0", "serial_softmax(xs, x, i, 100)", "softmax(tl.load(xs + i, i < 100, 0.0)) * (i < 100)"
    ),
    Pair("max of 100 padded with 0", "serial_max(xs, 100)", "tl.max(tl.load(xs + i, i < 100, 0.0))"),
    Pair("mask adds -50", CAUSAL, "attend(x + tl.where(i <= row * 7, 0, -50.0), v)"),
    Pair("lse left in base 2", LSE, "lse2(x * 1.44269504)"),
    Pair("merge mixes log2 and exp", ATTEND, "merge(x, v, 1.44269504)"),
    Pair("log2e typed as 1.4427", "softmax(x)", "softmax2(x * 1.4427)"),
    Pair("gelu-erf : gelu-tanh", GELU_ERF, GELU),
    Pair("gelu 0.044715 : 0.044751", GELU, GELU.replace("0.044715", "0.044751")),
    Pair("relu threshold 0 : 1e-4", "tl.maximum(x, 0.0)", "tl.where(x > 1e-4, x, 0.0)"),
    Pair("clamp at 1e4 missing", "tl.minimum(x, 1e4)", "x"),
    Pair("rint : truncate", f"libdevice.rint({CODES})", f"({CODES}).to(tl.int32)"),
    Pair("half-even : half-up", "libdevice.rint(x)", "tl.floor(x + 0.5)"),
    Pair("floor division : C division", "tl.floor(tl.floor(x * 10) / 3)", "tl.floor(x * 10).to(tl.int32) // 3"),
    Pair("(e^x-1)^4 : 0", "cube(tl.exp(x) - 1) * (tl.exp(x) - 1)", "x * 0"),
    Pair("accumulator held in bf16", "serial_sum(xs, 128, tl.float32)", "serial_sum(xs, 128, tl.bfloat16)"),
    Pair("one of 160 rotations skipped", "rotate(x, v, -1)", "rotate(x, v, 77)"),
]
