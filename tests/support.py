"""Helpers that tests share."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from dgscale.config import TrainConfig
from dgscale.engine.checkpoints import load_checkpoint
from dgscale.nn import Rows
from dgscale.nn.batch import Batch
from dgscale.train.run import build_method

ROOT = Path(__file__).parents[1]
TINY = "--target sketch --backbone test_resnet --weights none --image-size 32 --batch-size 12".split()
TINY += ["--steps", "4", "--eval-every", "1000"]


class Outcome(NamedTuple):
    status: int
    out: str
    err: str

    def refused(self, *phrases):
        """Assert one error message, holding every phrase."""
        errors = [line for line in self.err.splitlines() if line.startswith("error: ")]
        assert self.status == 1 and len(errors) == 1 and "Traceback" not in self.err, self.err
        assert all(phrase in errors[0] for phrase in phrases), errors[0]


def environment(**extra):
    paths = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
    return os.environ | {"PYTHONPATH": paths, "OMP_NUM_THREADS": "1", **extra}


def python(*words, timeout=600, **extra):
    command = [sys.executable, *map(str, words)]
    done = subprocess.run(command, capture_output=True, text=True, env=environment(**extra), timeout=timeout)
    return Outcome(done.returncode, done.stdout, done.stderr)


def torchrun(ranks, *words):
    """The arguments of `python` that launch `ranks` processes."""
    return [
        "-m",
        "torch.distributed.run",
        "--standalone",
        "--local-addr=127.0.0.1",
        f"--nproc_per_node={ranks}",
        *words,
    ]


def train_many(ranks, runs, *options):
    """Train each list of flags in turn in one job, which pays for its imports once."""
    plan = json.dumps([[str(word) for word in flags] for flags in runs])
    launch = torchrun(ranks) if ranks > 1 else []
    outcome = python(
        *launch,
        "-m",
        "tests.train_many",
        plan,
        *options,
        **({} if "share-gpu" in options else {"CUDA_VISIBLE_DEVICES": ""}),
    )
    assert outcome.status == 0, outcome.err[:6000]


def result(run):
    return json.loads(Path(run, "result.json").read_text())


def metrics(run, name="metrics.jsonl"):
    return [json.loads(line) for line in Path(run, name).read_text().splitlines()]


def final_weights(run):
    """All of the method's tensors, the decoder's too."""
    return load_checkpoint(Path(run, "checkpoints")).engine.weights


def largest_gap(first, second):
    assert first.keys() == second.keys()
    return max(float((first[name].double() - second[name].double()).abs().max()) for name in first)


def snapshot(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file() and path.name != ".lock"}


def make_method(method, options=None, backbone="test_resnet", size=32, classes=3, **settings):
    config = TrainConfig(
        method=method, method_options=options or {}, backbone=backbone, weights="none", image_size=size, **settings
    )
    return build_method(config, classes)


def make_batch(method, rows=6, seed=0):
    rng, size = np.random.default_rng(seed), method.backbone.size
    images = torch.from_numpy(rng.integers(256, size=(rows, size, size, 3), dtype=np.uint8))
    edges = torch.from_numpy((rng.random((rows, size, size)) < 0.1).astype(np.uint8))
    labels, domains = torch.arange(rows) % 3, torch.arange(rows) % 2
    noise = {name: torch.from_numpy(values) for name, values in method.draw(rng, domains.numpy()).items()}
    return Batch(images, labels, domains, Rows.whole(images), edges, noise)


def wake(module):
    """timm starts each residual branch at zero, which would hide it from a comparison."""
    generator = torch.Generator().manual_seed(0)
    for weight in module.parameters():
        if weight.dim() == 1:
            weight.data += 0.2 * torch.randn(weight.shape, generator=generator).to(weight)
    return module


def rewind(run, copy):
    """A copy of a finished run as a kill just before its last checkpoint would have left it."""
    copy = Path(shutil.copytree(run, copy))
    (copy / "result.json").unlink()
    max((copy / "checkpoints").iterdir()).unlink()
    return copy


def relative_gap(first, second, start):
    """The distance between two runs' weights over the distance that they moved. Running averages are left out."""
    names = [name for name in start if "running_" not in name and start[name].is_floating_point()]
    first, second, start = (
        torch.cat([each[name].flatten() for name in names]).double() for each in (first, second, start)
    )
    return float((first - second).norm() / (second - start).norm())
