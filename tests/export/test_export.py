import json
import os
import shutil
from collections import Counter
from pathlib import Path

import numpy as np
import onnx
import pytest
import safetensors.torch
import timm
import torch

from dgscale.export import convert
from dgscale.infer import Predictor
from dgscale.nn.models import create_model
from tests.support import metrics, wake

BACKBONES = {
    "resnet18": 64,
    "resnet50": 64,
    "convnext_atto": 64,
    "efficientnet_b0": 64,
    "regnety_002": 64,
    "vit_tiny_patch16_224": 64,
    "vit_small_patch14_dinov2": 56,
    "swin_tiny_patch4_window7_224": 64,
}


def anatomy(path):
    graph = onnx.load(path).graph
    return Counter(node.op_type for node in graph.node), sum(int(np.prod(t.dims)) for t in graph.initializer)


@pytest.mark.parametrize(("backbone", "size"), BACKBONES.items())
def test_both_methods_train_and_export_to_the_plain_model(backbone, size, dgscale, tiny):
    torch.save(wake(create_model(backbone, 2, size)).state_dict(), "start.pth")
    flags = [*tiny, "--backbone", backbone, "--image-size", size, "--weights", "start.pth", "--batch-size", "4"]
    flags += ["--sources", "flat", "--steps", "2", "--optimizer", "sgd", "--lr", "1e-3"]
    pixels = np.random.default_rng(0).integers(256, size=(3, size, size, 3), dtype=np.uint8)
    graphs = []
    methods = {"fsdcl": "contrast", "safs": "edges"} | ({"erm": "cross_entropy"} if backbone == "resnet18" else {})
    for method, term in methods.items():
        assert dgscale("train", *flags, "--method", method, "--out", method).status == 0
        assert metrics(method)[0][term] > 0
        assert dgscale("export", "--onnx", method).status == 0
        graphs.append(anatomy("model.onnx"))

        sized = {"img_size": size} if backbone.startswith(("vit", "swin")) else {}
        model = timm.create_model(backbone, num_classes=5, **sized).eval()
        model.load_state_dict(safetensors.torch.load_file(f"{method}/model.safetensors"))
        normalised = (pixels / 255 - model.pretrained_cfg["mean"]) / model.pretrained_cfg["std"]
        expected = model(torch.tensor(normalised).float().permute(0, 3, 1, 2)).detach().numpy()
        np.testing.assert_allclose(Predictor("model.onnx").logits(pixels), expected, atol=1e-3, rtol=1e-3)
        shutil.rmtree(method)
    assert all(graph == graphs[0] for graph in graphs)


def test_the_file_has_the_documented_interface(trained):
    session = Predictor(trained / "model.onnx").session
    assert [(i.name, i.type, i.shape) for i in session.get_inputs()] == [("image", "tensor(uint8)", ["N", 32, 32, 3])]
    logits, probabilities = session.run(["logits", "probabilities"], {"image": np.zeros((7, 32, 32, 3), np.uint8)})
    np.testing.assert_allclose(probabilities, torch.tensor(logits).softmax(1), atol=1e-6)
    card = json.loads(session.get_modelmeta().custom_metadata_map["dgscale"])
    assert (card["version"], card["size"], card["resize"]["squeeze_to"], card["classes"][3]) == (1, 32, 36, "star")
    assert b"site-packages" not in (trained / "model.onnx").read_bytes()


def test_a_file_that_disagrees_with_torch_is_not_kept(trained, dgscale, monkeypatch):
    def off_by_a_little(_):
        model = onnx.load(trained / "model.onnx")
        bias = next(tensor for tensor in model.graph.initializer if tensor.name.endswith("fc.bias"))
        bias.CopyFrom(onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(bias) + np.float32(0.05), bias.name))
        return model

    monkeypatch.setattr(convert, "_convert", off_by_a_little)
    Path("model.onnx").write_text("earlier")
    dgscale("export", "--onnx", trained).refused("disagree")
    assert [(path.name, path.read_text()) for path in Path().iterdir()] == [("model.onnx", "earlier")]


def test_export_takes_the_newest_run(trained, dgscale):
    dgscale("export", "--onnx").refused("no run under runs/")
    for name, age in (("a", 100), ("b", 300), ("c", 200)):
        for file in Path(shutil.copytree(trained, f"runs/{name}")).iterdir():
            os.utime(file, (age, age))
    assert "Exporting runs/b." in dgscale("export", "--onnx").err and Path("model.onnx").exists()
    dgscale("export", "--onnx", "runs/bb").refused("Did you mean runs/b")
    dgscale("export", "--onnx", "--out", "runs/b/model.safetensors").refused("left alone")
    Path("runs/b/model.safetensors").write_bytes(b"junk")
    dgscale("export", "--onnx").refused("Cannot read runs/b/model.safetensors")
