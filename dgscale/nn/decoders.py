"""Decoders from a backbone's last feature map `[N, C, h, w]` to edge logits `[N, 1, size, size]`."""

import math
from collections.abc import Sequence

import torch.nn.functional as F
from torch import Tensor, nn


def _doublings(grid: int, size: int) -> int:
    return max(1, math.ceil(math.log2(size / grid)))


def _fit(logits: Tensor, size: int) -> Tensor:
    """Doubling misses the image's size when the backbone's stride is not a power of two or does not divide it."""
    return logits if logits.shape[2:] == (size, size) else F.interpolate(logits, (size, size), mode="bilinear")


def _unit(inputs: int, outputs: int, kernel: int, doubles: bool = False, bias: bool = False) -> nn.Sequential:
    """Pre-activation order: normalise, rectify, convolve."""
    convolution = (
        nn.ConvTranspose2d(inputs, outputs, kernel, stride=2, padding=kernel // 2, output_padding=1, bias=bias)
        if doubles
        else nn.Conv2d(inputs, outputs, kernel, padding=kernel // 2, bias=bias)
    )
    return nn.Sequential(nn.BatchNorm2d(inputs), nn.ReLU(inplace=True), convolution)


class _Residual(nn.Module):
    def __init__(self, inputs: int, outputs: int, bottleneck: bool, doubles: bool) -> None:
        super().__init__()
        if bottleneck:
            narrow = max(inputs // 4, 1)
            units = [_unit(inputs, narrow, 1), _unit(narrow, narrow, 3), _unit(narrow, outputs, 1, doubles)]
        else:
            units = [_unit(inputs, inputs, 3), _unit(inputs, outputs, 3, doubles)]
        self.body = nn.Sequential(*units)
        self.shortcut = _unit(inputs, outputs, 1, doubles) if doubles else nn.Identity()

    def forward(self, features: Tensor) -> Tensor:
        return self.body(features) + self.shortcut(features)


class MirrorDecoder(nn.Module):
    """SAFS's decoder: a ResNet in reverse. Each stage halves the width and ends by doubling the side.

    `depths` are the encoder's blocks a stage, first to last; a stage beyond them gets two.
    """

    def __init__(
        self, channels: int, grid: int, size: int, depths: Sequence[int] = (), bottleneck: bool = False
    ) -> None:
        super().__init__()
        self.size = size
        stages = _doublings(grid, size) - 1
        blocks: list[nn.Module] = []
        for stage in range(stages):
            depth = depths[-1 - stage] if stage < len(depths) else 2
            outputs = min(channels, 64) if stage == stages - 1 else max(channels // 2, min(channels, 64))
            blocks += [_Residual(channels, channels, bottleneck, doubles=False) for _ in range(depth - 1)]
            blocks.append(_Residual(channels, outputs, bottleneck, doubles=True))
            channels = outputs
        self.layers = nn.Sequential(*blocks, _unit(channels, 1, 7, doubles=True, bias=True))

    def forward(self, features: Tensor) -> Tensor:
        return _fit(self.layers(features), self.size)


class LightDecoder(nn.Module):
    """A few narrow convolutions with pixel shuffle. None runs above an eighth of the image's side."""

    def __init__(self, channels: int, grid: int, size: int) -> None:
        super().__init__()
        self.size = size
        doublings = _doublings(grid, size)
        last = min(doublings, 3)
        width = 128
        layers: list[nn.Module] = [nn.Conv2d(channels, width, 1, bias=False)]
        for _ in range(doublings - last):
            narrower = max(width // 2, 32)
            layers += [_unit(width, 4 * narrower, 3), nn.PixelShuffle(2)]
            width = narrower
        self.layers = nn.Sequential(*layers, _unit(width, 4**last, 3, bias=True), nn.PixelShuffle(2**last))

    def forward(self, features: Tensor) -> Tensor:
        return _fit(self.layers(features), self.size)
