"""What the training loop asks of an engine."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

import torch
import torch.distributed as dist
from torch import Tensor, nn

from dgscale.config import TrainConfig
from dgscale.engine.group import Group
from dgscale.nn.batch import Batch


@dataclass(frozen=True)
class EngineState:
    """Whole tensors on the CPU, named after the method's own, so that any engine and rank count can load them.

    `optimizer` is keyed `WEIGHT/SLOT`, as in `backbone.model.fc.bias/exp_avg`. `scaler` is empty except under fp16.
    """

    weights: dict[str, Tensor]
    optimizer: dict[str, Tensor]
    scaler: dict[str, float]

    def slot(self, weight: str, name: str) -> Tensor:
        """Zero if the optimizer had no such slot yet, as when fp16 overflow has cancelled every step so far."""
        saved = self.optimizer.get(f"{weight}/{name}")
        return saved if saved is not None else torch.zeros(() if name == "step" else self.weights[weight].shape)


class Engine(ABC):
    """Turns a method's losses into updates. Every rank must make the same calls in the same order."""

    def __init__(self, module: nn.Module, config: TrainConfig, group: Group) -> None:
        self.module, self.config, self.group = module, config, group
        self.trained = {name: weight for name, weight in module.named_parameters() if weight.requires_grad}

    @abstractmethod
    def step(self, batches: Sequence[Batch], rate: float) -> dict[str, Tensor]:
        """One update. Returns this rank's share of each loss term: their mean over ranks is the global batch's."""

    @abstractmethod
    def skipped_steps(self) -> int:
        """How many updates fp16 overflow has cancelled since this was last asked. Waits on the device."""

    @abstractmethod
    def state(self) -> EngineState:
        """Everything that `load` needs to carry on."""

    @abstractmethod
    def _tensors(self) -> dict[str, Tensor]:
        """A copy of the method's state dict, whole and on the CPU."""

    @abstractmethod
    def _overwrite(self, state: EngineState) -> None:
        """Set the weights, and the optimizer's slots, which exist by now."""

    def weights(self) -> dict[str, Tensor]:
        """A copy of the method's state dict, the same on every rank. Local BatchNorm statistics are rank 0's."""
        if self.group.size > 1 and self.config.batchnorm == "local":
            for buffer in self.module.buffers():
                dist.broadcast(buffer, 0)
        return self._tensors()

    def _clip_gradients(self) -> Tensor:
        """For engines whose ranks hold whole gradients. Returns their norm before clipping."""
        norm = nn.utils.get_total_norm([weight.grad for weight in self.trained.values() if weight.grad is not None])
        if self.config.clip_grad:
            nn.utils.clip_grads_with_norm_(self.trained.values(), self.config.clip_grad, norm)
        return norm

    def load(self, state: EngineState, batches: Sequence[Batch]) -> None:
        """Carry on from `state`. A first step on `batches` is thrown away.

        It creates the optimizer's slots. It also makes DDP settle its buckets, as an unbroken run's first step did;
        their layout decides the order in which gradients are summed, and so the last bit.
        """
        self.step(batches, rate=0.0)
        self.skipped_steps()
        self._overwrite(state)


def weigh_terms(terms: dict[str, Tensor], batch: Batch, batches: Sequence[Batch]) -> dict[str, Tensor]:
    """Scale means over a rank's rows of `batch` so that they add up, over `batches`, to its share of the step's."""
    part = batch.rows.total / sum(each.rows.total for each in batches)
    return {name: batch.rows.share(term if part == 1 else term * part) for name, term in terms.items()}


def add_terms(totals: dict[str, Tensor], terms: dict[str, Tensor]) -> dict[str, Tensor]:
    return {name: totals[name] + term.detach() if totals else term.detach() for name, term in terms.items()}


def host_copy(values: Tensor) -> Tensor:
    return values.detach().to("cpu", memory_format=torch.contiguous_format, copy=True)
