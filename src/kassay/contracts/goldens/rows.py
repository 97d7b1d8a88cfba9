"""Softmax, norms, quantisation and cross entropy, each over the last axis."""

import math

import torch
from torch import Tensor

from kassay.contracts.goldens.base import Golden, Inputs, real
from kassay.contracts.goldens.weighing import Weighing, ramp
from kassay.contracts.row_family import CrossEntropy, LayerNorm, RmsNorm, RowQuant, Softmax
from kassay.contracts.specification import Sizes


def _logits(case: str, n: Sizes, scale: float = 1.0) -> Tensor:
    x = torch.randn(n["ROWS"], n["WIDTH"])
    if case == "wide-rows":
        x[0] = x[0] / 8 + 6 * ramp(n["WIDTH"])
    elif case == "extreme-scores":  # Past where exp overflows and underflows, even in float64.
        x[0], x[-1] = x[0] + 800, x[-1] - 800
        x[2:3, ::2] -= 800  # These weights are 0, and their logarithms are finite.
    return x / (scale or 1.0)


class SoftmaxGolden(Weighing[Softmax]):
    def draw(self, case: str, n: Sizes) -> Inputs:
        x = _logits(case, n, self.spec.scale)
        if case == "masked":
            x[0, :-3], x[1:, 1::3] = -math.inf, -math.inf
            if self.spec.empty_rows != "never":
                x[2::4] = -math.inf
        return {"x": x.to(self.dtype)}

    def compute(self, x: Tensor) -> Tensor:
        scores = real(x) if self.scale == 1 else real(x) * self.scale
        weights, lse = self.weigh(scores)
        out = scores - lse.masked_fill(lse.isneginf(), 0.0) if self.spec.log else weights
        return self.settle(out, lse)[0].to(x.dtype)


class CrossEntropyGolden(Weighing[CrossEntropy]):
    def draw(self, case: str, n: Sizes) -> Inputs:
        rows, width, ignored = n["ROWS"], n["WIDTH"], self.spec.ignore_index
        targets = torch.randint(width, (rows,))
        targets[0], targets[2:3] = width - 1, 0
        if ignored is not None:
            targets[0] = width - 1 - (ignored == width - 1)
            targets[1::3] = ignored
        return {"logits": _logits(case, n).to(self.dtype), "targets": targets}

    def compute(self, logits: Tensor, targets: Tensor) -> Tensor:
        spec, logits = self.spec, real(logits)
        counted = (
            torch.ones_like(targets, dtype=torch.bool) if spec.ignore_index is None else targets != spec.ignore_index
        )
        chosen = logits.gather(-1, targets.masked_fill(~counted, 0)[..., None])[..., 0]
        if spec.label_smoothing:
            others = (logits.sum(-1) - chosen) / (logits.shape[-1] - 1)
            rest = logits.mean(-1) if spec.smoothing_over == "all" else others
            chosen = (1 - spec.label_smoothing) * chosen + spec.label_smoothing * rest
        losses = (self.weigh(logits)[1][..., 0] - chosen).masked_fill(~counted, 0.0)
        if spec.reduction == "mean":
            return losses.sum() / (counted.sum() if spec.mean_over == "targets" else counted.numel())
        return losses.sum() if spec.reduction == "sum" else losses


class NormGolden(Golden[RmsNorm | LayerNorm]):
    def draw(self, case: str, n: Sizes) -> Inputs:
        # A mean that is not 0 tells the two norms apart, and makes padding show.
        x = torch.randn(n["ROWS"], n["WIDTH"]) + torch.randn(n["ROWS"], 1) + ramp(n["WIDTH"])
        if case == "tiny-rows":
            x *= 1e-3
            x[1:2] *= not self.spec.eps
        elif case == "large-rows":  # Their squares overflow float16.
            x *= 300
        return {"x": x.to(self.dtype), "weight": self.normal(n["WIDTH"]), "bias": self.normal(n["WIDTH"])}

    def compute(self, x: Tensor, weight: Tensor | None = None, bias: Tensor | None = None) -> Tensor:
        centred = real(x) - self.mean(real(x)) if self.centres else real(x)
        variance, eps = self.variance(centred), self.spec.eps
        out = centred / ((variance + eps).sqrt() if self.spec.eps_inside else variance.sqrt() + eps)
        if weight is not None:
            out = out * (1 + real(weight) if self.spec.weight == "one_plus" else real(weight))
        return (out if bias is None else out + real(bias)).to(x.dtype)

    @property
    def centres(self) -> bool:
        return isinstance(self.spec, LayerNorm)

    def mean(self, x: Tensor) -> Tensor:
        return x.mean(-1, keepdim=True)

    def variance(self, centred: Tensor) -> Tensor:
        variance, width = self.mean(centred * centred), centred.shape[-1]
        return variance * (width / (width - 1)) if getattr(self.spec, "unbiased", False) else variance


class RowQuantGolden(Golden[RowQuant]):
    def draw(self, case: str, n: Sizes) -> Inputs:
        x = torch.randn(n["ROWS"], n["WIDTH"])
        x[0, -1], x[-1, 0] = 9.0, -7.0  # The largest magnitude is in the last tile, or the first.
        if case == "negative-rows":
            x = -0.1 - x.abs()
        elif case == "tiny-rows":  # Where the two places of the floor part, and a row of zeros.
            x *= 8 * self.spec.floor
            x[1:2] = 0.0
        elif case == "halves":
            x = torch.randint(-100, 100, x.shape) + 0.5
            x[:, 0] = self.spec.code_limit
        return {"x": x.to(self.dtype)}

    def compute(self, x: Tensor) -> tuple[Tensor, Tensor]:
        spec, dtype = self.spec, getattr(torch, self.spec.codes)
        largest = self.largest(real(x))
        if spec.floor_on == "amax":
            scale = largest.clamp(min=spec.floor) / spec.code_limit
        else:
            scale = (largest / spec.code_limit).clamp(min=spec.floor)
        scaled = real(x) / scale
        codes = self.rounded(scaled).clamp(-128, 127) if dtype == torch.int8 else scaled.clamp(-448, 448)
        return codes.to(dtype), self.stored(scale if spec.dequantise_by == "multiply" else 1 / scale)

    def largest(self, x: Tensor) -> Tensor:
        return x.abs().amax(-1, keepdim=True)

    def rounded(self, scaled: Tensor) -> Tensor:
        return scaled.round() if self.spec.rounding == "half_even" else (scaled.abs() + 0.5).floor().copysign(scaled)

    def stored(self, scale: Tensor) -> Tensor:
        return scale[..., 0]
