"""Places inside a timm model where a stylizer can act, and the hooks that put it there."""

import math
from dataclasses import dataclass
from typing import Any, Literal

import torch
from torch import Tensor, nn

STAGES = ("stem", "stage1", "stage2", "stage3", "stage4")


@dataclass(frozen=True)
class Layout:
    """How a layer's output holds a feature map. Tokens are `[N, prefix + height * width, C]`."""

    kind: Literal["nchw", "nhwc", "tokens"]
    channels: int
    height: int
    width: int
    prefix: int = 0

    def to_map(self, features: Tensor) -> Tensor:
        """A view as `[N, C, H, W]`, without the prefix tokens."""
        if self.kind == "tokens":
            features = features[:, self.prefix :].unflatten(1, (self.height, self.width))
        return features if self.kind == "nchw" else features.permute(0, 3, 1, 2)

    def from_map(self, feature_map: Tensor, original: Tensor) -> Tensor:
        """The inverse of `to_map`. Prefix tokens come from `original`, unchanged."""
        if self.kind == "nchw":
            return feature_map
        features = feature_map.permute(0, 2, 3, 1)
        return features if self.kind == "nhwc" else torch.cat([original[:, : self.prefix], features.flatten(1, 2)], 1)


def read_layout(features: object, channels_last: bool) -> Layout | None:
    """The layout of a layer's output for a square image; None if it holds no feature map."""
    if not isinstance(features, Tensor) or features.dim() not in (3, 4):
        return None
    if features.dim() == 3:
        # timm's num_prefix_tokens is wrong for some middle layers, so count what the largest square leaves over.
        _, count, channels = features.shape
        side = math.isqrt(count)
        return Layout("tokens", channels, side, side, count - side * side) if count - side * side <= 8 else None
    _, first, second, third = features.shape
    if first == second and (second != third or channels_last):
        return Layout("nhwc", third, first, second)
    return Layout("nchw", first, second, third)


def _inner_block(module: nn.Module, end: int) -> nn.Module:
    """Gradient checkpointing calls a container's blocks and not the container, whose hooks would never fire."""
    while type(module).forward is nn.Sequential.forward and (blocks := list(module.children())):
        module = blocks[end]
    return module


def stage_names(model: Any) -> dict[str, str]:
    """The module that each name in STAGES stands for. The stem is that module's input; a stage, its output."""
    try:
        info = [(entry["module"], entry["reduction"]) for entry in model.feature_info]
    except (AttributeError, KeyError, TypeError):
        return {}
    by_stride = {stride: name for name, stride in info}
    if len(by_stride) == 1:  # A ViT has no stages, so quarters of its depth stand in.
        ends = [info[max(round(len(info) * quarter / 4) - 1, 0)][0] for quarter in range(1, 5)]
        return dict(zip(STAGES, [info[0][0], *ends], strict=True))
    ends = list(by_stride.values())[-4:]
    return dict(zip(STAGES, ends[:1] + ends, strict=False))


class Tap:
    """A hook on one block. In training it restyles the rows passing through, or appends restyled copies of them."""

    def __init__(self, module: nn.Module, before: bool) -> None:
        self.block = _inner_block(module, 0 if before else -1)
        self.before = before
        self.layout = Layout("nchw", 0, 0, 0)
        self.appends = False
        self.stylizer: Any = None
        # They outlive the forward pass, because gradient checkpointing runs the hook again during the backward one.
        self.arguments: tuple[Any, ...] = ()

    def hook(self, function: Any) -> torch.utils.hooks.RemovableHandle:
        """Pass the features at this site through `function`."""
        if self.before:
            return self.block.register_forward_pre_hook(lambda _, inputs: (function(inputs[0]), *inputs[1:]))
        return self.block.register_forward_hook(lambda _, inputs, output: function(output))

    def restyle(self, features: Tensor) -> Tensor:
        if not self.block.training:
            return features
        restyled = self.layout.from_map(self.stylizer(self.layout.to_map(features), *self.arguments), features)
        return torch.cat([features, restyled]) if self.appends else restyled
