"""Accuracy by domain and by class, from one answer an image."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from dgscale.names import fold

UNREADABLE = -1  # In place of an answer.


@dataclass(frozen=True)
class Scores:
    """Each figure maps a domain's name to its value. An unreadable image counts as a wrong answer."""

    accuracy: dict[str, float]
    images: dict[str, int]
    unreadable: dict[str, int]
    per_class: dict[str, dict[str, float]]

    @property
    def mean_accuracy(self) -> float | None:
        """Domains weigh the same, whatever their size."""
        return sum(self.accuracy.values()) / len(self.accuracy) if self.accuracy else None


def score(
    answers: NDArray[np.integer],
    answer_names: Sequence[str],
    labels: NDArray[np.integer],
    label_names: Sequence[str],
    domains: NDArray[np.integer],
    domain_names: Sequence[str],
) -> Scores:
    """Answers and labels match by name. An image of a class that the model lacks is always answered wrongly."""
    index = {fold(name): number for number, name in enumerate(answer_names)}
    expected = np.array([index.get(fold(name), len(answer_names)) for name in label_names])[labels]
    right = answers == expected
    scores = Scores({}, {}, {}, {})
    for domain in np.unique(domains):
        name, rows = domain_names[domain], domains == domain
        scores.accuracy[name] = float(right[rows].mean())
        scores.images[name] = int(rows.sum())
        scores.unreadable[name] = int((answers[rows] == UNREADABLE).sum())
        counts, hits = np.bincount(labels[rows]), np.bincount(labels[rows], right[rows])
        scores.per_class[name] = {label_names[c]: float(hits[c] / counts[c]) for c in np.flatnonzero(counts).tolist()}
    return scores
