import os
import pty
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import safetensors.torch
import timm
import torch

from dgscale.config import preset_names
from dgscale.data.files import Files
from dgscale.scores import Scores
from dgscale.train.evaluate import Evaluator
from tests.support import environment, final_weights, largest_gap, metrics, result, snapshot


def test_a_run_leaves_its_files_and_learns(trained):
    report, rows = result(trained), metrics(trained)
    assert report["classes"] == ["circle", "cross", "square", "star", "triangle"]
    assert (report["train_images"], report["source_val_images"], report["target_images"]) == (60, 15, {"sketch": 25})
    assert [row["step"] for row in rows] == [20, 30] and rows[-1]["loss"] < rows[0]["loss"]
    assert rows[0]["loss"] == pytest.approx(sum(rows[0][term] for term in ("cross_entropy", "consistency", "contrast")))
    assert rows[0]["images_per_second"] > 0 and 0 < rows[0]["data_wait"] < 1 and rows[0]["lr"] > rows[1]["lr"]
    model = timm.create_model("test_resnet", num_classes=5)
    model.load_state_dict(safetensors.torch.load_file(trained / "model.safetensors"), strict=True)


def test_config_yaml_reproduces_the_run(trained, dgscale):
    assert dgscale("train", "--config", trained / "config.yaml", "--out", "again").status == 0
    assert Path("again/model.safetensors").read_bytes() == (trained / "model.safetensors").read_bytes()


@pytest.mark.parametrize(("select", "step"), [("source-val", 3), ("last", 4)])
def test_the_selected_weights_are_kept_and_scored(select, step, dgscale, tiny, monkeypatch):
    accuracies, scored = [0.5, 0.9, 0.9, 0.1, 0.3], []

    def scripted(self, weights, rows, *_):
        scored.append(weights)
        return Scores({"any": accuracies[len(scored) - 1]}, {"any": len(rows)}, {}, {})

    monkeypatch.setattr(Evaluator, "score", scripted)
    assert dgscale("train", *tiny, "--eval-every", "1", "--select", select, "--out", "run").status == 0
    assert (result("run")["selected_step"], result("run")["source_val_accuracy"]) == (step, accuracies[step - 1])
    kept = safetensors.torch.load_file("run/model.safetensors")
    assert largest_gap(kept, scored[step - 1]) == largest_gap(kept, scored[4]) == 0 < largest_gap(kept, scored[0])


def test_target_images_are_read_once_each_and_last(dgscale, tiny, monkeypatch):
    order, read = [], Files.read
    monkeypatch.setattr(Files, "read", lambda self, row: order.append(self.name(row)) or read(self, row))
    assert dgscale("train", *tiny, "--eval-every", "2", "--workers", "0").status == 0
    targets = [name for name in order if name.startswith("sketch/")]
    assert targets == order[-25:] and len(set(targets)) == 25


def test_the_same_command_finds_its_finished_run(dgscale, tiny):
    first, files = dgscale("train", *tiny), snapshot("runs")
    second = dgscale("train", *tiny, "--workers", "1")
    assert second.out == first.out and "already finished" in second.err and snapshot("runs") == files
    assert dgscale("train", *tiny, "--seed", "1").status == 0 and len(list(Path("runs").iterdir())) == 2


def test_a_changed_setting_is_refused_by_name(dgscale, tiny):
    dgscale("train", *tiny, "--out", "run")
    files = snapshot("run")
    outcome = dgscale("train", *tiny, "--out", "run", "--lr", "0.5", "--method.band", "high")
    outcome.refused("--lr was 0.001, now 0.5", "--method.band was low, now high")
    assert snapshot("run") == files


def test_one_folder_of_classes_trains_with_no_target_or_validation(dgscale, tiny, shapes):
    outcome = dgscale("train", *tiny, "--data", shapes / "flat", "--target", "--val-fraction", "0", "--out", "run")
    report = result("run")
    assert (report["train_images"], report["target_accuracy"], report["source_val_accuracy"]) == (25, {}, None)
    assert report["selection"] == "last" and "no validation images" in outcome.err


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_mixed_precision_follows_fp32(precision, dgscale, tiny):
    for name in ("fp32", precision):
        dgscale("train", *tiny, "--precision", name, "--log-every", "1", "--out", name)
    exact, mixed = metrics("fp32")[0]["loss"], metrics(precision)[0]["loss"]
    assert mixed != exact and mixed == pytest.approx(exact, rel=0.03)
    assert final_weights(precision)["backbone.model.fc.weight"].dtype == torch.float32


@pytest.mark.parametrize("preset", preset_names())
def test_every_preset_trains(preset, dgscale, tiny):
    assert dgscale("train", "--preset", preset, *tiny, "--steps", "1", "--out", "run").status == 0
    assert metrics("run")[0]["loss"] > 0


def test_an_unreadable_image_is_replaced_in_training_and_counted_in_scoring(dgscale, tiny, shapes):
    data = Path(shutil.copytree(shapes, "data"))
    for name in ("flat/star/000.png", "sketch/star/001.png"):
        (data / name).write_bytes(b"junk")
    flags = [*tiny, "--data", data, "--val-fraction", "0", "--steps", "14"]
    outcome = dgscale("train", *flags, "--log-every", "1", "--out", "run")
    assert outcome.err.count("flat/star/000.png") == outcome.err.count("sketch/star/001.png") == 1
    report = result("run")
    assert report["unreadable_train_images"] == ["flat/star/000.png"]
    assert (report["target_images"], report["target_unreadable"]) == ({"sketch": 25}, {"sketch": 1})
    (data / "neon/star/000.png").write_bytes(b"")
    dgscale("train", *flags).refused("2 of the 75 training images")


def test_a_terminal_gets_a_live_bar_and_a_pipe_plain_lines(dgscale, tiny):
    plain = dgscale("train", *tiny, "--out", "piped").err
    assert re.search(r"step 4/4  \d+ img/s  loss [\d.]+ \(cross_entropy .* left", plain) and "\x1b" not in plain
    reader, terminal = pty.openpty()
    command = [sys.executable, "-m", "dgscale", "train", *tiny]
    job = subprocess.Popen(
        command, stderr=terminal, stdout=subprocess.DEVNULL, env=environment(TERM="xterm", COLUMNS="160")
    )
    os.close(terminal)
    shown = b""
    with pytest.raises(OSError):  # The terminal closes when the job ends.
        while True:
            shown += os.read(reader, 4096)
    assert job.wait() == 0 and all(part in shown.decode() for part in ("━", "img/s", "consistency", "4/4"))


@pytest.mark.parametrize(("batchnorm", "same"), [("frozen", True), ("sync", False)])
def test_accumulation_changes_nothing_but_the_span_of_batch_statistics(batchnorm, same, dgscale, tiny):
    flags = [*tiny, *f"--method erm --precision fp64 --batch-size 13 --optimizer sgd --batchnorm {batchnorm}".split()]
    for parts in ("1", "3"):
        dgscale("train", *flags, "--accumulate", parts, "--out", parts)
    assert (largest_gap(final_weights("1"), final_weights("3")) < 1e-12) == same
