"""From image files to labels."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dgscale.card import CARD_KEY, ModelCard
from dgscale.images import Pixels, read_file
from dgscale.infer.session import open_session
from dgscale.views import usable_cores, view_batches


@dataclass(frozen=True)
class Prediction:
    """`top` holds (class name, probability), likeliest first. It is empty if the image had an `error`."""

    path: str
    top: tuple[tuple[str, float], ...] = ()
    error: str | None = None

    @property
    def label(self) -> str | None:
        return self.top[0][0] if self.top else None

    @property
    def confidence(self) -> float | None:
        return self.top[0][1] if self.top else None

    def to_dict(self) -> dict[str, Any]:
        if self.error is not None:
            return {"path": self.path, "error": self.error}
        top = [{"label": label, "confidence": confidence} for label, confidence in self.top]
        return {"path": self.path, "label": self.label, "confidence": self.confidence, "top": top}


class Predictor:
    """An exported model, with the decoding and resize that its run was scored with."""

    def __init__(self, model: str | Path) -> None:
        self.session = open_session(Path(model))
        self.card = ModelCard.from_json(self.session.get_modelmeta().custom_metadata_map.get(CARD_KEY), model)

    def logits(self, pixels: Pixels) -> NDArray[np.float32]:
        """uint8 RGB `[N, size, size, 3]` to `[N, classes]`."""
        return self.session.run(["logits"], {"image": pixels})[0]

    def predict(self, files: Iterable[str | Path], top_k: int = 1, batch_size: int = 32) -> Iterator[Prediction]:
        """One prediction a file, in order. A file that cannot be read gets one with an `error`."""
        for views in view_batches(self.card, files, read_file, batch_size, usable_cores()):
            logits, probabilities = self.session.run(["logits", "probabilities"], {"image": views.pixels})
            for place, best in enumerate(np.argsort(-logits, axis=1, kind="stable")[:, :top_k]):
                path = str(views.items[place])
                if place in views.errors:
                    yield Prediction(path, error=views.errors[place])
                else:
                    yield Prediction(path, tuple((self.card.classes[c], float(probabilities[place, c])) for c in best))
