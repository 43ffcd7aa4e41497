"""Converting a run's classifier to ONNX. The stylizer and decoder are not among the weights it reads."""

import warnings
from pathlib import Path

import onnx
import torch
from torch import Tensor, nn

from dgscale import __version__
from dgscale.card import CARD_KEY
from dgscale.console import log, quiet
from dgscale.errors import DgscaleError, summary
from dgscale.export.check import compare
from dgscale.files import replacing
from dgscale.nn.models import Classifier, load_classifier
from dgscale.runs import Run

OPSET = 18


class _Served(nn.Module):
    def __init__(self, classifier: Classifier) -> None:
        super().__init__()
        self.classifier = classifier

    def forward(self, image: Tensor) -> tuple[Tensor, Tensor]:
        logits = self.classifier(image)
        return logits, logits.softmax(1)


def _convert(classifier: Classifier) -> onnx.ModelProto:
    card = classifier.card
    try:
        with warnings.catch_warnings(action="ignore"), quiet("torch.onnx", "onnxscript", "onnx_ir"):
            program = torch.onnx.export(
                _Served(classifier).eval(),
                (torch.zeros(2, card.size, card.size, 3, dtype=torch.uint8),),
                input_names=["image"],
                output_names=["logits", "probabilities"],
                dynamic_shapes=({0: "N"},),
                opset_version=OPSET,
                dynamo=True,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        raise DgscaleError(
            f"torch cannot convert {card.backbone} to ONNX: {summary(error.__cause__ or error)}. "
            "The run's model.safetensors still loads with timm."
        ) from error
    assert program is not None
    model = program.model_proto
    for node in model.graph.node:
        del node.metadata_props[:]  # Stack traces, with the paths of this machine.
    del model.graph.metadata_props[:]
    onnx.helper.set_model_props(model, {CARD_KEY: card.to_json()})
    model.producer_name, model.producer_version = "dgscale", __version__
    return model


def export_onnx(run: Run, out: Path) -> float:
    """Write `out` only if onnxruntime agrees with torch on it. Returns the largest gap between their logits."""
    if out.is_dir():
        raise DgscaleError(f"--out {out} is a folder. Name a file, such as {out / 'model.onnx'}.")
    if out.exists() and out.suffix != ".onnx":
        raise DgscaleError(f"--out {out} exists and is not an .onnx file, so it was left alone. Name another.")
    classifier = load_classifier(run.model)
    if run.model.stat().st_size >= onnx.checker.MAXIMUM_PROTOBUF:
        raise DgscaleError(f"{classifier.card.backbone} is above the 2 GB that one ONNX file can hold.")
    if not run.result.exists():
        log.warning(f"The run in {run.path} is unfinished. These are its best weights so far.")
    with replacing(out) as scratch:
        scratch.write_bytes(_convert(classifier).SerializeToString())
        return compare(classifier, scratch)
