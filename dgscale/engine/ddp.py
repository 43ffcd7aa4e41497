"""Plain data parallelism: DistributedDataParallel on several ranks, and the bare method on one."""

import warnings
from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from dgscale.config import TrainConfig
from dgscale.engine.base import Engine, EngineState, add_terms, host_copy, weigh_terms
from dgscale.engine.group import Group
from dgscale.engine.optim import build_optimizer, create_slots
from dgscale.engine.precision import autocast, weight_type
from dgscale.nn.batch import Batch


class DDPEngine(Engine):
    def __init__(self, module: nn.Module, config: TrainConfig, group: Group) -> None:
        super().__init__(module.to(group.device, weight_type(config.precision)), config, group)
        if group.device.type == "cuda":
            for weight in module.parameters():
                if weight.dim() == 4:
                    weight.data = weight.data.to(memory_format=torch.channels_last)
        self.wrapped: Any = module
        if group.size > 1:
            with warnings.catch_warnings():  # Its successor is not in every torch that we support.
                warnings.filterwarnings("ignore", ".*broadcast_buffers")
                self.wrapped = DistributedDataParallel(module, broadcast_buffers=False, gradient_as_bucket_view=True)
        self.optimizer = build_optimizer(module, config)
        create_slots(self.optimizer)  # Fused SGD leaves them uninitialised if fp16 overflow cancels the first step.
        self.scaler = torch.amp.GradScaler(group.device.type, enabled=config.precision == "fp16")
        self.skipped = torch.zeros((), dtype=torch.int64, device=group.device)

    def step(self, batches: Sequence[Batch], rate: float) -> dict[str, Tensor]:
        totals: dict[str, Tensor] = {}
        for batch in batches:
            with nullcontext() if batch is batches[-1] or self.group.size == 1 else self.wrapped.no_sync():
                with autocast(self.config.precision, self.group.device):
                    terms = weigh_terms(self.wrapped(batch), batch, batches)
                self.scaler.scale(torch.stack(list(terms.values())).sum()).backward()
            totals = add_terms(totals, terms)
        if self.config.clip_grad or self.scaler.is_enabled():
            self.scaler.unscale_(self.optimizer)
            norm = self._clip_gradients()
            if self.scaler.is_enabled():
                self.skipped += ~norm.isfinite()
        for group in self.optimizer.param_groups:
            group["lr"] = rate
        self.scaler.step(self.optimizer)  # A fused optimizer skips an overflow on the device, with no wait.
        self.scaler.update()
        self.optimizer.zero_grad()
        return totals

    def skipped_steps(self) -> int:
        count = int(self.skipped)
        self.skipped.zero_()
        return count

    def _tensors(self) -> dict[str, Tensor]:
        return {name: host_copy(values) for name, values in self.module.state_dict().items()}

    def _slots(self) -> dict[str, Tensor]:
        return {
            f"{name}/{slot}": values
            for name, weight in self.trained.items()
            for slot, values in self.optimizer.state[weight].items()
            if values is not None
        }

    def state(self) -> EngineState:
        scaler = self.scaler.state_dict()
        return EngineState(
            self.weights(),
            {name: host_copy(values) for name, values in self._slots().items()},
            {"scale": scaler["scale"], "good_steps": scaler["_growth_tracker"]} if scaler else {},
        )

    def _overwrite(self, state: EngineState) -> None:
        self.module.load_state_dict(state.weights)
        for name, values in self._slots().items():
            values.copy_(state.slot(*name.rsplit("/", 1)))
        if state.scaler:
            saved = {"scale": state.scaler["scale"], "_growth_tracker": int(state.scaler["good_steps"])}
            self.scaler.load_state_dict(self.scaler.state_dict() | saved)
