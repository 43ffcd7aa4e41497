"""Scoring weights across ranks, on the plain model that a run ships."""

from collections.abc import Callable, Mapping

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from dgscale.data.answers import BATCH_SIZE, answer_batches, score_rows, warn_unreadable
from dgscale.data.catalog import Catalog, Indices
from dgscale.engine.group import Group
from dgscale.engine.precision import autocast, cuda_math
from dgscale.images import Pixels
from dgscale.nn.models import Classifier
from dgscale.scores import Scores


class TorchModel:
    """A classifier on a device, from pixels to logits. In fp32 it never uses TF32, and so agrees with its export."""

    def __init__(self, classifier: Classifier, device: torch.device) -> None:
        self.classifier, self.card, self.device = classifier.to(device), classifier.card, device

    @torch.no_grad()
    def logits(self, pixels: Pixels, precision: str = "fp32") -> NDArray[np.float32]:
        with cuda_math(tf32=False, autotune=False), autocast(precision, self.device):
            return self.classifier(torch.from_numpy(pixels).to(self.device)).float().cpu().numpy()


class Evaluator:
    def __init__(self, classifier: Classifier, catalog: Catalog, group: Group, batch_size: int) -> None:
        self.model, self.catalog, self.group = TorchModel(classifier, group.device), catalog, group
        # Evaluation keeps no activations, so it fits wherever a quarter as many training images did.
        self.batch_size = min(BATCH_SIZE, 4 * batch_size)
        self._warned: set[str] = set()

    def score(
        self, weights: Mapping[str, Tensor], rows: Indices, precision: str, carry_on: Callable[[float], bool]
    ) -> Scores | None:
        """Ranks take whole batches in turn, so each image is seen once, and in the same company at any rank count.

        `carry_on` is told the share done after each batch. If it says no on any rank, the result is None on all.
        """
        self.model.classifier.model.load_state_dict(weights)
        owners = np.arange(len(rows)) // self.batch_size % self.group.size
        mine = rows[owners == self.group.rank]
        answers: list[int] = []
        unreadable: dict[str, str] = {}
        for batch, reasons in answer_batches(
            lambda pixels: self.model.logits(pixels, precision),
            self.model.card,
            self.catalog,
            mine,
            self.group.cores,
            self.batch_size,
        ):
            answers += batch.tolist()
            unreadable |= reasons
            if not carry_on(len(answers) / len(mine)):
                break
        everyone = np.empty(len(rows), np.int64)
        for rank, (part, reasons) in enumerate(self.group.gather((answers, unreadable))):
            if len(part) < (owners == rank).sum():
                return None
            everyone[owners == rank] = part
            warn_unreadable({name: reason for name, reason in reasons.items() if name not in self._warned})
            self._warned |= reasons.keys()
        return score_rows(everyone, self.model.card.classes, self.catalog, rows)
