"""BatchNorm over the global batch, on CPU and GPU, that can keep a doubled batch's two halves apart."""

from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from timm.layers import BatchNormAct2d
from torch import Tensor, nn

from dgscale.nn.ranks import all_reduce, widen

_CONVERTED = (nn.BatchNorm1d, nn.BatchNorm2d, BatchNormAct2d)


@dataclass
class Replay:
    """Set while gradient checkpointing may run layers a second time, which must not move running averages again."""

    active: bool = False


def _along_channels(values: Tensor, like: Tensor) -> Tensor:
    return values.reshape(-1, *[1] * (like.dim() - 2))


def _has_fused_kernels(features: Tensor) -> bool:
    """CUDA has single-pass kernels for each half of a synchronised BatchNorm. The compiler fuses its own."""
    return features.is_cuda and not torch.compiler.is_compiling()


def _join(parts: list[Tensor]) -> Tensor:
    return parts[0] if len(parts) == 1 else torch.cat(parts)


def _global_statistics(parts: tuple[Tensor, ...], eps: float) -> tuple[Tensor, Tensor, Tensor]:
    """Each part's mean and variance `[parts, C]` and its count `[parts, 1]` over all ranks, in one exchange."""
    moments = []
    for part in parts:
        if _has_fused_kernels(part):
            mean, inverse_std = torch.batch_norm_stats(part, eps)
            variance = inverse_std.double().pow(-2) - eps
        else:
            variance, mean = torch.var_mean(widen(part), dim=(0, *range(2, part.dim())), correction=0)
        mean = mean.double()
        moments.append(torch.cat([mean, variance + mean.square(), mean.new_ones(1)]) * (part.numel() // part.shape[1]))
    sums = all_reduce(torch.stack(moments))
    count = sums[:, -1:]
    mean, square = (sums[:, :-1] / count).chunk(2, dim=1)
    return mean, (square - mean.square()).clamp_min(0), count


class _Normalise(torch.autograd.Function):
    """Normalise by global statistics. The backward pass accounts for their dependence on every rank's rows."""

    @staticmethod
    def forward(
        ctx: Any, features: Tensor, weight: Tensor, bias: Tensor, mean: Tensor, inverse_std: Tensor, count: Tensor
    ) -> Tensor:
        ctx.save_for_backward(features, weight, mean, inverse_std, count)
        outputs = []
        for index, part in enumerate(features.chunk(len(mean))):
            if _has_fused_kernels(part):
                outputs.append(torch.batch_norm_elemt(part, weight, bias, mean[index], inverse_std[index], 0.0))
            else:
                gain = _along_channels(weight * inverse_std[index], part)
                centred = part - _along_channels(mean[index], part)
                outputs.append(torch.addcmul(_along_channels(bias, part), centred, gain).to(part.dtype))
        return _join(outputs)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        features, weight, mean, inverse_std, count = ctx.saved_tensors
        fused = _has_fused_kernels(features)
        if fused:
            gradient = _dense(gradient, features)
        pairs = list(zip(gradient.chunk(len(mean)), features.chunk(len(mean)), mean, inverse_std, strict=True))
        axes = (0, *range(2, features.dim()))
        sums = []
        for upstream, part, centre, scale in pairs:
            if fused:
                both = torch.batch_norm_backward_reduce(upstream, part, centre, scale, weight, True, False, False)[:2]
            else:
                both = widen(upstream).sum(axes), (upstream * (part - _along_channels(centre, part))).sum(axes)
            sums.append(torch.stack(both))
        local = torch.stack(sums)  # [parts, 2, C]
        inputs = []
        for (upstream, part, centre, scale), (plain, centred), size in zip(
            pairs, all_reduce(local), count, strict=True
        ):
            if fused:
                inputs.append(
                    torch.batch_norm_backward_elemt(upstream, part, centre, scale, weight, plain, centred, size.int())
                )
            else:
                slope = _along_channels(centred * scale.square() / size, part)
                through = torch.addcmul(
                    _along_channels(plain / size, part), part - _along_channels(centre, part), slope
                )
                inputs.append(((upstream - through) * _along_channels(weight * scale, part)).to(part.dtype))
        return _join(inputs), (local[:, 1] * inverse_std).sum(0), local[:, 0].sum(0), None, None, None


def _dense(values: Tensor, like: Tensor) -> Tensor:
    """`values` in the dense memory layout of `like`, which the fused kernels assume."""
    last = like.dim() == 4 and like.is_contiguous(memory_format=torch.channels_last)
    return values.contiguous(memory_format=torch.channels_last if last else torch.contiguous_format)


class GlobalBatchNorm(nn.modules.batchnorm._BatchNorm):
    """Takes over a BatchNorm layer's tensors under the same names, and timm's fused activation if it has one.

    `halves` is 2 after a site that appends stylized rows: each half is then normalised by its own statistics, and the
    first `tracked` of them move the running averages.
    """

    def __init__(self, layer: Any, across_ranks: bool, frozen: bool, replay: Replay) -> None:
        super().__init__(layer.num_features, layer.eps, layer.momentum, layer.affine, device="meta")
        for name in ("weight", "bias", "running_mean", "running_var", "num_batches_tracked"):
            setattr(self, name, getattr(layer, name))
        self.drop: nn.Module = getattr(layer, "drop", nn.Identity())
        self.act: nn.Module = getattr(layer, "act", nn.Identity())
        self.across_ranks, self.frozen, self.replay = across_ranks, frozen, replay
        self.halves = self.tracked = 1

    def forward(self, features: Tensor) -> Tensor:
        if self.frozen or not self.training:
            output = F.batch_norm(features, self.running_mean, self.running_var, self.weight, self.bias, eps=self.eps)
        else:
            rate = 0.0 if self.replay.active else self.momentum or 0.1
            rates = [rate if half < self.tracked else 0.0 for half in range(self.halves)]
            output = self._across_ranks(features, rates) if self.across_ranks else self._on_this_rank(features, rates)
        return self.act(self.drop(output))

    def _on_this_rank(self, features: Tensor, rates: list[float]) -> Tensor:
        halves = features.chunk(2) if self.halves == 2 else (features,)
        return _join(
            [
                F.batch_norm(half, self.running_mean, self.running_var, self.weight, self.bias, True, rate, self.eps)
                for half, rate in zip(halves, rates, strict=True)
            ]
        )

    def _across_ranks(self, features: Tensor, rates: list[float]) -> Tensor:
        assert self.running_mean is not None and self.running_var is not None
        features = _dense(features, features)
        with torch.no_grad():
            mean, variance, count = _global_statistics(features.chunk(self.halves), self.eps)
            dtype = self.running_mean.dtype
            unbiased = variance * count / (count - 1).clamp_min(1)
            for half, rate in enumerate(rates):
                if rate:
                    self.running_mean.lerp_(mean[half].to(dtype), rate)
                    self.running_var.lerp_(unbiased[half].to(dtype), rate)
            statistics = mean.to(dtype), (variance + self.eps).rsqrt().to(dtype), count.to(dtype)
        weight = self.weight if self.affine else torch.ones_like(self.running_mean)
        bias = self.bias if self.affine else torch.zeros_like(self.running_mean)
        return _Normalise.apply(features, weight, bias, *statistics)


def convert_batchnorm(
    module: nn.Module, across_ranks: bool, frozen: bool = False, replay: Replay | None = None
) -> None:
    """Replace the BatchNorm layers below `module`, in place. Its state dict keeps its keys."""
    for name, child in module.named_children():
        if type(child) in _CONVERTED and child.track_running_stats:
            setattr(module, name, GlobalBatchNorm(child, across_ranks, frozen, replay or Replay()))
        else:
            convert_batchnorm(child, across_ranks, frozen, replay)
