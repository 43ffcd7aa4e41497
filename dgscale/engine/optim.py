"""The optimizer and the learning rate at each step."""

import math

import torch
from torch import nn

from dgscale.config import TrainConfig


def build_optimizer(module: nn.Module, config: TrainConfig) -> torch.optim.Optimizer:
    """`config` is resolved. AdamW does not decay biases and norms; SGD and Adam decay all, as the papers do."""
    weights = [weight for weight in module.parameters() if weight.requires_grad]
    spared = [weight for weight in weights if weight.dim() <= 1] if config.optimizer == "adamw" else []
    decayed = [weight for weight in weights if weight.dim() > 1] if config.optimizer == "adamw" else weights
    groups = [
        {"params": members, "weight_decay": decay}
        for members, decay in ((decayed, config.weight_decay), (spared, 0.0))
        if members
    ]
    if config.optimizer == "sgd":
        return torch.optim.SGD(groups, lr=0.0, momentum=config.momentum, fused=True)
    kind = torch.optim.AdamW if config.optimizer == "adamw" else torch.optim.Adam
    return kind(groups, lr=0.0, betas=(config.momentum, 0.999), fused=True)


def create_slots(optimizer: torch.optim.Optimizer) -> None:
    """Give every weight the zeros that its first update would start from."""
    for group in optimizer.param_groups:
        for weight in group["params"]:
            if "betas" in group:
                moments = {name: torch.zeros_like(weight) for name in ("exp_avg", "exp_avg_sq")}
                optimizer.state[weight] = {"step": torch.zeros((), device=weight.device), **moments}
            elif group["momentum"]:
                optimizer.state[weight] = {"momentum_buffer": torch.zeros_like(weight)}


def learning_rate(config: TrainConfig, step: int) -> float:
    """The rate of `step`, which counts from 1. `config` is resolved."""
    assert config.lr is not None and config.steps is not None and config.warmup_steps is not None
    if step <= config.warmup_steps:
        return config.lr * step / config.warmup_steps
    if config.schedule == "cosine":
        progress = (step - 1 - config.warmup_steps) / (config.steps - config.warmup_steps)
        return config.lr * (1 + math.cos(math.pi * progress)) / 2
    return config.lr / 10 if config.schedule == "step" and step > math.ceil(config.steps / 2) else config.lr
