import shutil
from pathlib import Path

import pytest

from dgscale.methods.fsdcl import FSDCL
from tests.support import python, snapshot, torchrun


@pytest.mark.parametrize(
    ("flags", "phrases"),
    [
        ("--batchsize 8", ["Unknown flag '--batchsize'", "Did you mean --batch-size"]),
        ("--batch 8", ["Unknown flag '--batch'"]),
        ("--method fsdlc", ["Unknown method 'fsdlc'", "Did you mean fsdcl"]),
        ("--method.bnad low", ["Unknown flag '--method.bnad'", "Did you mean --method.band"]),
        ("--method.band hihg", ["--method.band", "Did you mean high"]),
        ("--method.mean-scale -1", ["--method.mean-scale must be at least 0"]),
        ("--method erm --method.site stem", ["no options"]),
        ("--backbone resnet-18", ["Unknown backbone", "Did you mean resnet18"]),
        ("--backbone resnet18.a1_in1", ["Did you mean resnet18.a1_in1k"]),
        ("--backbone vgg11 --image-size 16", ["--image-size 16"]),
        ("--preset fsdcl_pac", ["Did you mean fsdcl-pacs"]),
        ("--optimizer adamm", ["Did you mean adam"]),
        ("--target sketh", ["Unknown domain 'sketh'", "Did you mean sketch"]),
        ("--sources flat sketch", ["'sketch' is both a target and a source"]),
        ("--target flat neon painted sketch", ["nothing is left to train on"]),
        ("--data nowhere", ["no such file or folder"]),
        ("--data empty", ["no images in", "empty"]),
        ("--data gap", ["domain 'unfilled'", "no images"]),
        ("--data gap/flat/star --target", ["one class"]),
        ("--weights missing.pth", ["no such file"]),
        ("--weights gap/README.txt", ["does not hold weights"]),
        ("--epochs 2", ["--steps and --epochs"]),
        ("--steps 0", ["--steps must be at least 1"]),
        ("--lr .nan", ["--lr takes a number"]),
        ("--config missing.yaml", ["Cannot read the config file"]),
        ("--out gap/README.txt", ["Cannot write"]),
        ("--out mine", ["not a run", "config.yaml"]),
    ],
)
def test_a_mistake_gives_one_message_and_changes_nothing(flags, phrases, dgscale, tiny, shapes, trained):
    shutil.copytree(shapes, "gap")
    shutil.copytree(trained, "run")
    for folder in ("empty/a/b", "gap/unfilled/star", "mine"):
        Path(folder).mkdir(parents=True)
    Path("mine/config.yaml").write_text("lr: 1")
    before = snapshot(".")
    outcome = dgscale("train", *tiny, "--out", "run", *flags.split())
    outcome.refused(*phrases)
    assert snapshot(".") == before and not outcome.out


def test_unreachable_weights_give_one_message(shapes):
    flags = ["--data", shapes, "--image-size", "32"]
    python("-m", "dgscale", "train", *flags, HF_HUB_OFFLINE="1", HF_HUB_CACHE="none").refused("Hub", "--weights FILE")
    assert not Path("runs").exists()


def test_a_loss_that_is_not_finite_leaves_the_last_good_state(dgscale, tiny, monkeypatch):
    forward, calls, saved = FSDCL.forward, [], {}

    def failing(self, batch):
        calls.append(1)
        if len(calls) == 3:
            saved.update(snapshot("run"))
        terms = forward(self, batch)
        return terms | {"contrast": terms["contrast"] / (len(calls) < 3)}

    monkeypatch.setattr(FSDCL, "forward", failing)
    dgscale("train", *tiny, "--eval-every", "2", "--out", "run").refused("not finite", "contrast", "--lr")
    assert snapshot("run") == saved and Path("run/model.safetensors") in saved


def test_a_run_that_diverged_before_saving_can_be_retried_in_place(dgscale, tiny):
    dgscale("train", *tiny, "--optimizer", "sgd", "--lr", "1e30", "--out", "run").refused("not finite")
    dgscale("export", "--onnx", "run").refused("no weights yet")
    assert dgscale("train", *tiny, "--out", "run").status == 0


def test_ranks_give_the_message_once(tiny):
    outcome = python(*torchrun(2), "-m", "dgscale.train", *tiny, "--target", "sketh")
    assert (
        outcome.status != 0 and outcome.err.count("Unknown domain 'sketh'") == 1 and "DgscaleError" not in outcome.err
    )
