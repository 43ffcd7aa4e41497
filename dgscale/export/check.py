"""Whether an ONNX file computes what its torch model does."""

from pathlib import Path

import numpy as np
import torch

from dgscale.errors import DgscaleError, summary
from dgscale.images import Pixels, squeeze
from dgscale.infer.session import open_session
from dgscale.nn.models import Classifier
from dgscale.seeds import generator

TOLERANCE = 1e-3  # Of the largest logit, or of 1 if that is smaller.


def _probe_images(size: int) -> Pixels:
    """Colour fields from smooth to pure noise. They need no data set."""
    rng = generator(0, "export")
    return np.stack([squeeze(rng.integers(256, size=(n, n, 3), dtype=np.uint8), size) for n in (2, 5, 16, 48, size, 9)])


def compare(classifier: Classifier, path: Path) -> float:
    """The largest gap between the logits, at batch sizes other than the traced one. Raises if it is too large."""
    session, gap = open_session(path, use_gpu=False), 0.0
    for pixels in np.split(_probe_images(classifier.card.size), [1]):
        expected = classifier(torch.from_numpy(pixels)).numpy()
        try:
            found = session.run(["logits"], {"image": pixels})[0]
        except Exception as error:  # onnxruntime's exceptions share no base class.
            raise DgscaleError(
                f"onnxruntime cannot run the exported {classifier.card.backbone}: {summary(error)}. No file was kept."
            ) from error
        gap = float(np.max([gap, np.abs(found - expected).max()]))
        if not gap <= TOLERANCE * max(np.abs(expected).max(), 1):
            raise DgscaleError(
                f"onnxruntime and torch disagree on {classifier.card.backbone}: their logits differ by {gap:.2g}. "
                "No file was kept. Try newer releases of torch, onnxscript and onnxruntime."
            )
    return gap
