"""Reductions over a batch whose rows are spread across ranks.

The convention: the objective is the mean over ranks of what each rank computes, because that is what DDP and ZeRO
differentiate. Every exchange here is one all-reduce of statistics or embeddings.
"""

from dataclasses import dataclass
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from torch.distributed import _functional_collectives as collectives


def all_reduce(values: Tensor) -> Tensor:
    """The sum over ranks, outside autograd. Traceable by torch.compile."""
    group: Any = dist.group.WORLD
    return collectives.wait_tensor(collectives.all_reduce(values.contiguous(), "sum", group))


class _SumOverRanks(torch.autograd.Function):
    """Every rank's loss depends on the sum, so the gradient of each addend is the sum of the gradients."""

    @staticmethod
    def forward(ctx: Any, values: Tensor) -> Tensor:
        return all_reduce(values)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        return all_reduce(gradient)


def widen(values: Tensor) -> Tensor:
    """At least fp32. Statistics and losses never run in half precision."""
    return values.to(torch.promote_types(values.dtype, torch.float32))


@dataclass(frozen=True)
class Rows:
    """Which rows of a global batch of `total` this rank holds. `positions` is `[rows]`."""

    positions: Tensor
    total: int
    ranks: int = 1

    @classmethod
    def whole(cls, values: Tensor) -> "Rows":
        """The rows of `values` as a batch of their own."""
        return cls(torch.arange(len(values), device=values.device), len(values))

    def sum_over_ranks(self, values: Tensor) -> Tensor:
        return values if self.ranks == 1 else _SumOverRanks.apply(values)

    def gather(self, values: Tensor) -> Tensor:
        """`[rows, ...]` to `[total, ...]`, the same on every rank, with gradients. Shares may be unequal."""
        if self.ranks == 1:
            return values
        return self.sum_over_ranks(
            values.new_zeros(self.total, *values.shape[1:]).index_copy(0, self.positions, values)
        )

    def share(self, local_mean: Tensor) -> Tensor:
        """Weigh a mean over this rank's rows so that its average over ranks is the mean over the global batch."""
        weight = len(self.positions) * self.ranks / self.total
        return local_mean if weight == 1 else local_mean * weight
