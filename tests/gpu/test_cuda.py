"""What only a CUDA device can show: `pytest -m gpu`."""

import pytest
import torch

from dgscale.cli.train import read_config
from dgscale.data.loader import StepData
from dgscale.engine.group import Group
from dgscale.methods import METHODS
from dgscale.train.feed import Feeder
from dgscale.train.run import build_engine, build_method, plan
from tests.support import final_weights, largest_gap, make_batch, metrics, python, result, rewind, torchrun, train_many

pytestmark = pytest.mark.gpu


@pytest.mark.parametrize("method", ["fsdcl", "safs"])
def test_cuda_agrees_with_the_cpu_in_float64(method, dgscale, tiny, monkeypatch):
    flags = [*tiny, "--method", method, "--precision", "fp64", "--optimizer", "sgd", "--lr", "0.01", "--workers", "2"]
    assert dgscale("train", *flags, "--out", "gpu").status == 0
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    assert dgscale("train", *flags, "--out", "cpu").status == 0
    assert largest_gap(final_weights("gpu"), final_weights("cpu")) < 1e-8


@pytest.mark.parametrize(("precision", "optimizer"), [("bf16", "adamw"), ("fp16", "sgd"), ("fp32", "adam")])
@pytest.mark.parametrize("name", METHODS)
def test_a_step_never_waits_on_the_device(name, precision, optimizer, tiny):
    group = Group(torch.device("cuda", 0))
    flags = [
        "--method",
        name,
        "--precision",
        precision,
        "--optimizer",
        optimizer,
        "--clip-grad",
        "1",
        "--dropout",
        "0.1",
    ]
    config = plan(read_config([*tiny, *flags]), group)[0]
    method = build_method(config, 3)
    engine, feed = build_engine(method, config, group), Feeder(method, 0, group.device)
    data = StepData(1, [make_batch(method)], {})
    engine.step(feed(data), 0.01)
    torch.cuda.set_sync_debug_mode("error")
    try:
        terms = engine.step(feed(data), 0.01)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert all(term.is_cuda and term.dtype == torch.float32 and term.isfinite() for term in terms.values())


@pytest.mark.parametrize(
    "flags",
    [
        "--method fsdcl",
        "--method safs --precision fp16 --optimizer sgd",
        "--method fsdcl --precision fp16 --grad-checkpointing",
        "--method fsdcl --compile --image-size 64",
        "--method safs --method.decoder light --compile --grad-checkpointing --image-size 64",
        "--method fsdcl --backbone test_vit --lr 3e-4",
        "--method safs --backbone test_convnext",
    ],
)
def test_training_learns_and_resumes(flags, dgscale, tiny, tmp_path):
    words = [
        "train",
        *tiny,
        *flags.split(),
        "--steps",
        "120",
        "--checkpoint-every",
        "100",
        "--workers",
        "2",
        "--out",
        "run",
    ]
    assert dgscale(*words).status == 0
    losses = [row["cross_entropy"] for row in metrics("run")]
    assert losses[-1] < losses[0]
    assert result("run")["settings"]["precision"] == ("fp16" if "fp16" in flags else "bf16")
    (tmp_path / "run/result.json").unlink()
    max((tmp_path / "run/checkpoints").iterdir()).unlink()
    assert "Resuming from step 100" in dgscale(*words).err
    assert metrics("run")[-1]["cross_entropy"] == pytest.approx(losses[-1], rel=0.1)


def test_two_ranks_with_the_fused_batchnorm_kernels_match_one(tiny):
    flags = [*tiny, "--optimizer", "sgd", "--lr", "0.01", "--batch-size", "13", "--workers", "0"]
    cases = [(method, precision) for method in ("fsdcl", "safs") for precision in ("fp64", "bf16")]
    for ranks in (1, 2):
        runs = [[*flags, "--method", m, "--precision", p, "--out", f"{m}-{p}-{ranks}"] for m, p in cases]
        train_many(ranks, runs, "share-gpu")
    for method in ("fsdcl", "safs"):
        assert largest_gap(final_weights(f"{method}-fp64-1"), final_weights(f"{method}-fp64-2")) < 1e-8
        assert metrics(f"{method}-bf16-2")[0]["loss"] == pytest.approx(metrics(f"{method}-bf16-1")[0]["loss"], rel=0.02)


@pytest.mark.parametrize("stage", ["0", "1", "2", "3", "2 --offload-optimizer", "3 --offload-optimizer"])
@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_deepspeed_follows_ddp_and_resumes(stage, precision, tiny):
    flags = [
        *tiny,
        *f"--precision {precision} --steps 12 --checkpoint-every 10 --optimizer sgd --lr 0.01 --workers 0".split(),
    ]
    zero = [*flags, "--engine", "deepspeed", "--zero-stage", *stage.split()]
    train_many(1, [[*flags, "--out", "ddp"], [*zero, "--out", "zero"]], "share-gpu")
    train_many(1, [[*zero, "--out", rewind("zero", "again")]], "share-gpu")
    for run in ("zero", "again"):
        assert metrics(run)[-1]["loss"] == pytest.approx(metrics("ddp")[-1]["loss"], rel=0.03)
        assert result(run)["skipped_steps"] < 8


def test_more_ranks_than_gpus_is_refused_once(tiny):
    outcome = python(*torchrun(torch.cuda.device_count() + 1), "-m", "dgscale.train", *tiny)
    assert outcome.status != 0 and outcome.err.count("each rank needs its own") == 1
