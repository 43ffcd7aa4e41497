"""Bytes that ranks exchange in a DDP step: torchrun --nproc_per_node 2 -m benchmarks.traffic

Payloads are counted at each all-reduce. On Linux the loopback interface's own counter checks them, so run it alone on
one machine. No payload depends on the image size, which can stay small.
"""

import argparse
import json
import tempfile
from collections import Counter
from contextlib import ExitStack
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch
import torch.distributed as dist
from torch.distributed.algorithms.ddp_comm_hooks.default_hooks import allreduce_hook

from dgscale.config import TrainConfig
from dgscale.data.loader import load_steps
from dgscale.data.synthetic import draw_shapes
from dgscale.engine.ddp import DDPEngine
from dgscale.engine.group import Group, join_group
from dgscale.methods import METHODS
from dgscale.nn import ranks
from dgscale.train.feed import Feeder
from dgscale.train.run import build_method, build_steps, plan


def loopback_bytes(group: Group) -> int:
    group.gather(None)
    line = next(line for line in Path("/proc/net/dev").read_text().splitlines() if line.strip().startswith("lo:"))
    group.gather(None)
    return int(line.partition(":")[2].split()[0])


def measure(config: TrainConfig, classes: int, group: Group) -> dict[str, int]:
    config, split, _ = plan(config, group)
    method = build_method(config, classes, group.size)
    engine, feed = DDPEngine(method, config, group), Feeder(method, 0, group.device)
    counts: Counter[str] = Counter()
    all_reduce = ranks.all_reduce

    def count(kind: str, values: torch.Tensor) -> torch.Tensor:
        counts.update({f"{kind}_bytes": values.nbytes, f"{kind}_calls": 1})
        return values

    def gradients(state: Any, bucket: dist.GradBucket) -> torch.futures.Future[torch.Tensor]:
        count("gradient", bucket.buffer())
        return allreduce_hook(state, bucket)

    engine.wrapped.register_comm_hook(None, gradients)
    with load_steps(build_steps(config, split, group, method.needs_edges), range(1, 4), 0, False) as loader:
        *settling, measured = loader
    for data in settling:
        engine.step(feed(data), 0.0)
    counts.clear()
    with ExitStack() as stack:
        for module, kind in (("ranks", "method"), ("batchnorm", "batchnorm")):
            stack.enter_context(patch(f"dgscale.nn.{module}.all_reduce", lambda x, k=kind: all_reduce(count(k, x))))
        before = loopback_bytes(group)
        engine.step(feed(measured), 0.0)
        return {**counts, "loopback_bytes_a_rank": (loopback_bytes(group) - before) // group.size}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backbone", default="resnet50")
    parser.add_argument("--batch-size", type=int, default=160)
    parser.add_argument("--image-size", type=int, default=32)
    parser.add_argument("--classes", type=int, default=345)
    args = vars(parser.parse_args())
    classes = args.pop("classes")
    with join_group() as group, tempfile.TemporaryDirectory() as folder:
        data = str(draw_shapes(Path(folder, "shapes"), per_class=5))
        report = {
            name: measure(TrainConfig(data, method=name, weights="none", **args), classes, group) for name in METHODS
        }
        if group.is_main:
            print(json.dumps(report, indent=2))


if __name__ == "__main__":
    main()
