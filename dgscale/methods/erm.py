"""Empirical risk minimisation: the baseline."""

from torch import Tensor

from dgscale.methods.base import Method, cross_entropy
from dgscale.nn.batch import Batch


class ERM(Method):
    def forward(self, batch: Batch) -> dict[str, Tensor]:
        return {"cross_entropy": cross_entropy(self.classify(batch).logits, batch.labels)}
