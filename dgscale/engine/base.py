"""What the training loop asks of an engine."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from dgscale.nn.batch import Batch


@dataclass(frozen=True)
class EngineState:
    """Whole tensors on the CPU, named after the method's own, so that any engine and rank count can load them.

    `optimizer` is keyed `WEIGHT/SLOT`, as in `backbone.model.fc.bias/exp_avg`. `scaler` is empty except under fp16.
    """

    weights: dict[str, Tensor]
    optimizer: dict[str, Tensor]
    scaler: dict[str, float]


class Engine(ABC):
    """Turns a method's losses into updates. Every rank must make the same calls in the same order."""

    module: nn.Module

    @abstractmethod
    def step(self, batches: Sequence[Batch], rate: float) -> dict[str, Tensor]:
        """One update. Returns this rank's share of each loss term: their mean over ranks is the global batch's."""

    @abstractmethod
    def skipped_steps(self) -> int:
        """How many updates fp16 overflow has cancelled since this was last asked. Waits on the device."""

    @abstractmethod
    def weights(self) -> dict[str, Tensor]:
        """A copy of the method's state dict, the same on every rank."""

    @abstractmethod
    def state(self) -> EngineState:
        """Everything that `load` needs to carry on."""

    @abstractmethod
    def _overwrite(self, state: EngineState) -> None:
        """Set the weights, and the optimizer's slots, which exist by now."""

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
