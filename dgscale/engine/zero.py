"""DeepSpeed's ZeRO, stages 0 to 3."""

import atexit
import logging
import os
import sys
from collections.abc import Sequence
from contextlib import redirect_stdout
from typing import Any

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import Tensor, nn

from dgscale.config import TrainConfig
from dgscale.engine.base import Engine, EngineState, add_terms, host_copy, weigh_terms
from dgscale.engine.deepspeed_config import deepspeed_json
from dgscale.engine.group import Group
from dgscale.engine.optim import build_optimizer, create_slots
from dgscale.engine.precision import autocast
from dgscale.errors import DgscaleError, summary
from dgscale.nn.batch import Batch

_GROWTH_INTERVAL = 2000  # As torch's GradScaler, so that a checkpoint's scale means the same on either engine.


def _import_deepspeed(device: torch.device) -> Any:
    os.environ.setdefault("DS_ACCELERATOR", device.type)
    os.environ.setdefault("LOCAL_RANK", "0")
    with redirect_stdout(sys.stderr):  # Its logger binds to stdout, which is for results.
        import deepspeed
    deepspeed.utils.logger.setLevel(logging.ERROR)
    # On a CPU it would spend minutes compiling a shared-memory transport that gloo makes needless.
    getattr(deepspeed.ops, "__compatible_ops__", {})["deepspeed_shm_comm"] = False
    return deepspeed


class _Autocast(nn.Module):
    """DeepSpeed switches off an autocast region around its forward pass, so ours opens inside it."""

    def __init__(self, method: nn.Module, precision: str, device: torch.device) -> None:
        super().__init__()
        self.method, self.settings = method, (precision, device)

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        with autocast(*self.settings):
            return self.method(batch)


class DeepSpeedEngine(Engine):
    def __init__(self, module: nn.Module, config: TrainConfig, group: Group) -> None:
        super().__init__(module.to(group.device), config, group)
        self.library, self.stage = _import_deepspeed(group.device), config.zero_stage
        if not dist.is_initialized():
            dist.init_process_group(group.backend, store=dist.HashStore(), rank=0, world_size=1)
            atexit.register(dist.destroy_process_group)  # DeepSpeed keeps it for any later run in this process.
        self.optimizer = build_optimizer(module, config)
        self.scale, self.good_steps, self.skipped = 2.0**16 if config.precision == "fp16" else 1.0, 0, 0
        if config.precision == "fp16":
            # DeepSpeed never lowers its own scale under autocast. Ours is undone before it sees a gradient.
            for weight in self.trained.values():
                weight.register_hook(lambda gradient: gradient / self.scale)
        try:
            with redirect_stdout(sys.stderr):
                self.engine = self.library.initialize(
                    model=_Autocast(module, config.precision, group.device),
                    optimizer=self.optimizer,
                    config=deepspeed_json(config, group.size),
                )[0]
        except (AssertionError, ValueError, TypeError) as error:
            if config.deepspeed_config is None:
                raise
            raise DgscaleError(f"DeepSpeed refuses {config.deepspeed_config}: {summary(error)}.") from error
        create_slots(self.optimizer)  # Stages 1 and 2 look for all groups' slots as soon as the first has stepped.

    def step(self, batches: Sequence[Batch], rate: float) -> dict[str, Tensor]:
        for group in self.optimizer.param_groups:
            group["lr"] = rate
        totals: dict[str, Tensor] = {}
        skipped_before, overflow = self.engine.skipped_steps, False
        for batch in batches:
            terms = weigh_terms(self.engine(batch), batch, batches)
            self.engine.backward(torch.stack(list(terms.values())).sum() * self.scale, scale_wrt_gas=False)
            # The higher stages clip and look for overflow themselves.
            if batch is batches[-1] and self.stage == 0 and (self.config.clip_grad or self.config.precision == "fp16"):
                norm = self._clip_gradients()
                if overflow := self.config.precision == "fp16" and not norm.isfinite():
                    self.engine.zero_grad()
            self.engine.step()
            totals = add_terms(totals, terms)
        self._rescale(overflow or self.engine.skipped_steps > skipped_before)
        return totals

    def _rescale(self, overflow: bool) -> None:
        self.skipped += overflow
        if self.config.precision == "fp16":
            self.good_steps = 0 if overflow else (self.good_steps + 1) % _GROWTH_INTERVAL
            self.scale *= 0.5 if overflow else 1 if self.good_steps else 2

    def skipped_steps(self) -> int:
        count, self.skipped = self.skipped, 0
        return count

    def _tensors(self) -> dict[str, Tensor]:
        weights = dict(self.module.named_parameters(remove_duplicate=False))
        copies = {}
        for name, values in self.module.state_dict().items():
            with self.library.zero.GatheredParameters(weights.get(name, []), enabled=self.stage == 3):
                copies[name] = host_copy(weights.get(name, values))
        return copies

    def _slot_names(self) -> list[str]:
        """None until an update has gone through, since DeepSpeed cannot reach them before."""
        updated = self.engine.global_steps > self.engine.skipped_steps
        return list(next(iter(self.optimizer.state.values()), ())) if updated else []

    def state(self) -> EngineState:
        slots = {}
        for name, weight in self.trained.items():
            for slot in self._slot_names():
                if slot == "step":
                    values = next(iter(self.optimizer.state.values()))[slot]
                elif self.stage == 0:
                    values = self.optimizer.state[weight][slot]
                else:
                    values = self.library.utils.safe_get_full_optimizer_state(weight, slot)
                slots[f"{name}/{slot}"] = host_copy(values)
        scaler = {"scale": self.scale, "good_steps": self.good_steps} if self.config.precision == "fp16" else {}
        return EngineState(self.weights(), slots, scaler)

    def _set(self, weight: Any, values: Tensor, slot: str | None = None) -> None:
        """Set a weight's fp32 master copy, or one of its optimizer slots, from the whole tensor."""
        utils, values, which = self.library.utils, values.to(self.group.device), (slot,) if slot else ()
        if self.stage == 0:
            (self.optimizer.state[weight][slot] if slot else weight.data).copy_(values)
        elif self.stage == 3:  # Its own setter fails when the size does not divide by the rank count.
            padded = F.pad(values.flatten(), (0, -values.numel() % self.group.size))
            setter = utils.safe_set_local_optimizer_state if slot else utils.safe_set_local_fp32_param
            setter(weight, padded.chunk(self.group.size)[self.group.rank], *which)
        else:
            (utils.safe_set_full_optimizer_state if slot else utils.safe_set_full_fp32_param)(weight, values, *which)

    def load(self, state: EngineState, batches: Sequence[Batch]) -> None:
        """The discarded step also carries the master weights into the working ones, and must not overflow."""
        for name, weight in self.trained.items():
            self._set(weight, state.weights[name])
        self.scale = 2.0**-24
        super().load(state, batches)

    def _overwrite(self, state: EngineState) -> None:
        for name, buffer in self.module.named_buffers():
            if name in state.weights:
                buffer.copy_(state.weights[name])
        for slot in self._slot_names():
            for name, weight in self.trained.items():
                values = state.slot(name, slot)
                if slot != "step":
                    self._set(weight, values, slot)
            if slot == "step":
                for slots in self.optimizer.state.values():
                    slots[slot].copy_(values)
        self.scale, self.good_steps = state.scaler.get("scale", 1.0), int(state.scaler.get("good_steps", 0))
