"""Whatever happens to a run, it ends on the bits of an unbroken one. Jobs here are real processes."""

import os
import random
import re
import resource
import shutil
import signal
import sys
import time
from pathlib import Path

import pytest
import torch

from dgscale.engine import checkpoints
from dgscale.train.evaluate import TorchModel
from tests.jobs import Job, assert_same_run, logged_steps
from tests.support import ROOT, TINY, rewind, snapshot, train_many

KILLS = int(os.environ.get("DGSCALE_TEST_KILLS", 2))
LAUNCHER = ROOT / "launchers/one-node.sh"

pytestmark = pytest.mark.xdist_group("faults")


def flags(shapes, out, steps=24):
    options = f"--method safs --method.decoder light --steps {steps} --log-every 1 --eval-every 6 --checkpoint-every 2"
    return ["--data", shapes, *TINY, *options.split(), "--out", out]


@pytest.fixture(scope="module")
def unbroken(shapes, tmp_path_factory):
    """By rank count."""
    runs = {ranks: tmp_path_factory.mktemp("unbroken") / "run" for ranks in (1, 2)}
    for ranks, run in runs.items():
        train_many(ranks, [flags(shapes, run)])
    return runs


def test_sigkill_at_random_moments_changes_no_bit(shapes):
    """On three ranks, where the order of a sum matters. Every other kill waits for a checkpoint to be half written."""
    steps, rng, torn = 8 * KILLS + 6, random.Random(), 0
    train_many(3, [flags(shapes, "unbroken", steps)])
    for kill in range(KILLS):
        with Job(LAUNCHER, *flags(shapes, "run", steps), NPROC="3") as job:
            job.reach("run", logged_steps("run") + rng.randint(1, 3))
            victims = [job.root, *job.ranks()]
            if kill % 2:
                job.until(lambda: any(Path("run/checkpoints").glob(".*.partial")), pause=0)
            else:
                time.sleep(rng.uniform(0, 0.3))
            for victim in victims:
                victim.kill()
        torn += any(Path("run/checkpoints").glob(".*.partial"))
    train_many(3, [flags(shapes, "run", steps)])
    print(f"{KILLS} kills on 3 ranks: {torn} left a half-written checkpoint")
    assert_same_run("run", "unbroken")
    assert len(list(Path("run/checkpoints").iterdir())) == 2


def test_signals_save_and_stop_and_a_dead_rank_is_restarted(shapes, unbroken):
    command = [LAUNCHER, *flags(shapes, "run"), "--checkpoint-every", "1000", "--workers", "1"]
    senders = [
        lambda job: job.signal_all(signal.SIGUSR1),
        lambda job: job.ranks()[1].send_signal(signal.SIGTERM),  # One rank's signal stops them all.
    ]
    for send in senders:
        with Job(*command, NPROC="2", RESTARTS="0") as job:
            job.reach("run", logged_steps("run") + 1)
            send(job)
            assert job.finish() != 0
        (step,) = map(int, re.findall(r"Stopped at step (\d+)", job.output))
        assert checkpoints.load_checkpoint(Path("run/checkpoints")).step == step == logged_steps("run")
    with Job(*command, NPROC="2") as job:
        job.reach("run", step + 1)
        job.ranks()[1].kill()
        assert job.finish() == 0, job.output
    assert job.output.count(f"Resuming from step {step}.") == 2
    assert_same_run("run", unbroken[2])


def test_a_rank_that_hangs_ends_the_job(shapes):
    with Job(LAUNCHER, *flags(shapes, "run", 5000), "--timeout", "15", NPROC="2", RESTARTS="0") as job:
        job.reach("run", 1)
        frozen = job.ranks()[1]
        frozen.suspend()
        job.until(lambda: "error: Lost contact with another rank" in job.output)
        frozen.resume()  # torchrun would kill it in 30 s.
        assert job.finish() != 0


def test_a_signal_during_validation_stops_at_once_and_validates_on_resuming(shapes, unbroken, dgscale, monkeypatch):
    logits = TorchModel.logits
    with monkeypatch.context() as patch:
        patch.setattr("dgscale.train.evaluate.BATCH_SIZE", 8)
        patch.setattr(
            TorchModel, "logits", lambda *arguments: signal.raise_signal(signal.SIGTERM) or logits(*arguments)
        )
        outcome = dgscale("train", *flags(shapes, "run"))
    assert outcome.status == 75 and "Stopped at step 6" in outcome.err and "source validation" not in outcome.err
    assert dgscale("train", *flags(shapes, "run")).status == 0
    assert_same_run("run", unbroken[1])


@pytest.mark.parametrize(
    "damage",
    [lambda data: data[:5000], lambda data: data[:-99] + bytes([data[-99] ^ 1]) + data[-98:], lambda data: b""],
    ids=["cut", "one-bit", "empty"],
)
def test_a_damaged_checkpoint_falls_back_to_the_one_before(damage, shapes, unbroken, dgscale):
    shutil.copytree(unbroken[1], "run")
    Path("run/result.json").unlink()
    newest = max(Path("run/checkpoints").iterdir())
    newest.write_bytes(damage(newest.read_bytes()))
    outcome = dgscale("train", *flags(shapes, "run"))
    assert f"warning: The checkpoint {newest} is damaged" in outcome.err and "Resuming from step 22" in outcome.err
    assert_same_run("run", unbroken[1])


def test_checkpoints_that_cannot_be_used_are_left_alone(shapes, unbroken, dgscale, monkeypatch):
    files = snapshot(rewind(unbroken[1], "run"))
    monkeypatch.setattr(checkpoints, "CHECKPOINT_VERSION", 0)
    dgscale("train", *flags(shapes, "run")).refused("Upgrade dgscale")
    assert snapshot("run") == files
    next(Path("run/checkpoints").iterdir()).write_text("junk")
    dgscale("train", *flags(shapes, "run")).refused("Every checkpoint")


def test_a_full_disk_keeps_the_last_good_checkpoint(shapes, unbroken, dgscale):
    before = snapshot(rewind(unbroken[1], "run") / "checkpoints")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (len(next(iter(before.values()))) // 2, limits[1]))
    try:
        outcome = dgscale("train", *flags(shapes, "run"), "--keep-checkpoints", "1")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    outcome.refused("Cannot write run/checkpoints/step-000000024", "free space")
    assert snapshot("run/checkpoints") == before
    assert dgscale("train", *flags(shapes, "run")).status == 0
    assert_same_run("run", unbroken[1])


def test_a_second_job_on_the_same_folder_is_refused(shapes, unbroken, dgscale, monkeypatch):
    monkeypatch.setattr("dgscale.files._LOCK_WAIT", 0.1)
    with Job(sys.executable, "-m", "dgscale", "train", *flags(shapes, "run")) as job:
        job.reach("run", 3)
        job.root.suspend()
        dgscale("train", *flags(shapes, "run")).refused("Another job is training in run")
        job.root.resume()
        assert job.finish() == 0
    assert_same_run("run", unbroken[1])


@pytest.mark.parametrize(
    "change",
    [
        lambda image: image.unlink(),
        lambda image: image.rename(image.parents[1] / "cross/moved.png"),
        lambda image: shutil.copy(image.with_name("001.png"), image),
    ],
    ids=["removed", "relabelled", "replaced"],
)
def test_resuming_on_changed_data_is_refused(change, shapes, unbroken, dgscale):
    files = snapshot(rewind(unbroken[1], "run"))
    change(Path(shutil.copytree(shapes, "data"), "flat/star/000.png"))
    dgscale("train", *flags("data", "run")).refused("has changed")
    assert snapshot("run") == files


def test_resuming_allows_moved_data_and_runs_no_pickled_code(shapes, unbroken, dgscale, monkeypatch):
    monkeypatch.delattr(torch, "load")
    words = flags(shutil.copytree(shapes, "moved"), rewind(unbroken[1], "run"))
    dgscale("train", *words, "--seed", "1").refused("--seed was 0, now 1")
    assert "Resuming from step 22" in dgscale("train", *words).err
    assert_same_run("run", unbroken[1])
