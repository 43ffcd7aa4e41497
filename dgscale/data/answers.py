"""A model's answer for each image of a catalog, and the scores that follow. The same for torch and ONNX models."""

from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from dgscale.card import ModelCard
from dgscale.console import log
from dgscale.data.catalog import Catalog, Indices
from dgscale.images import Pixels
from dgscale.scores import UNREADABLE, Scores, score
from dgscale.views import view_batches

Logits = Callable[[Pixels], NDArray[np.floating]]

BATCH_SIZE = 64


def answer_batches(
    model: Logits, card: ModelCard, catalog: Catalog, rows: Indices, threads: int, batch_size: int = BATCH_SIZE
) -> Iterator[tuple[Indices, dict[str, str]]]:
    """For each batch of `rows`, the class numbers answered, and the reason for each image that could not be read."""
    for views in view_batches(card, rows.tolist(), catalog.store.read, batch_size, threads):
        answers = model(views.pixels).argmax(1)
        answers[list(views.errors)] = UNREADABLE
        yield answers, {catalog.store.name(views.items[place]): reason for place, reason in views.errors.items()}


def score_rows(answers: Indices, classes: Sequence[str], catalog: Catalog, rows: Indices) -> Scores:
    return score(
        answers, classes, catalog.labels[rows], catalog.class_names, catalog.domains[rows], catalog.domain_names
    )


def warn_unreadable(reasons: Mapping[str, str], outcome: str = "It counts as a wrong answer.") -> None:
    for name, reason in sorted(reasons.items()):
        log.warning(f"Cannot read {name}: {reason}. {outcome}")
