"""What every method has in common."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any, ClassVar, Self

import numpy as np
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor, nn

from dgscale.errors import DgscaleError
from dgscale.flags import check_fields, convert, flag
from dgscale.nn.backbone import Backbone, Output
from dgscale.nn.batch import Batch
from dgscale.nn.ranks import widen

Noise = dict[str, NDArray[np.float32]]


@dataclass(frozen=True)
class MethodOptions:
    """Each `option` field of a subclass is a `--method.NAME` flag."""

    def __post_init__(self) -> None:
        check_fields(self, "method.")

    @classmethod
    def parse(cls, values: Mapping[str, Any]) -> Self:
        if values and not fields(cls):
            raise DgscaleError(f"Unknown flag '{flag('method.' + next(iter(values)))}'. This method has no options.")
        return cls(**convert(cls, values, "method."))


class Method(nn.Module):
    """Owns the backbone and any training-only parts. It never sees the optimizer, the engine or the precision."""

    Options: ClassVar[type[MethodOptions]] = MethodOptions
    needs_edges = False

    def __init__(self, backbone: Backbone, options: Any, dropout: float = 0.0) -> None:
        super().__init__()
        if dropout and not backbone.linear_head:
            raise DgscaleError(f"--dropout needs a classifier that is one linear layer, and {backbone.name}'s is not.")
        self.backbone, self.options, self.dropout = backbone, options, dropout

    def draw(self, rng: np.random.Generator, domains: NDArray[np.integer]) -> Noise:
        """All the randomness of a step, for the global batch whose `domains` are given. It arrives as `batch.noise`."""
        if not self.dropout:
            return {}
        kept = rng.random((len(domains), self.backbone.width), dtype=np.float32) >= self.dropout
        return {"dropout": np.divide(kept, 1 - self.dropout, dtype=np.float32)}

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        """Named, weighted loss terms whose sum is minimised. Each is a mean over this rank's rows."""
        raise NotImplementedError

    def classify(self, batch: Batch) -> Output:
        keep = batch.noise["dropout"][batch.rows.positions] if self.dropout else None
        return self.backbone(batch.images, keep)


def cross_entropy(logits: Tensor, labels: Tensor) -> Tensor:
    return F.cross_entropy(widen(logits), labels)
