"""Training speed beside two baselines, in one run: python -m benchmarks.steps --data FOLDER_OF_DOMAINS

tuned: a bare timm loop on tensors already on the device, with mixed precision, channels_last and a fused optimizer.
plain: torchvision's ImageFolder with DomainBed's PIL transform, in eager fp32.
"""

import argparse
import json
import statistics
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import replace
from itertools import chain, repeat
from pathlib import Path
from typing import Any

import timm
import torch
import torch.nn.functional as F
from torch.utils.data import ConcatDataset, DataLoader, RandomSampler
from torchvision import datasets, transforms

from dgscale.config import TrainConfig
from dgscale.data.loader import load_steps
from dgscale.data.splits import Split
from dgscale.engine.group import Group, choose_device
from dgscale.engine.precision import autocast, cuda_math
from dgscale.train.feed import Feeder
from dgscale.train.run import build_engine, build_method, build_steps, plan

Step = Callable[[], object]

METHODS = {"erm": {}, "fsdcl": {}, "safs": {}, "safs_light": {"decoder": "light"}}
RATIOS = {
    "step_erm": ("erm", "tuned"),
    "step_fsdcl": ("fsdcl", "erm"),
    "step_safs": ("safs", "erm"),
    "step_safs_light": ("safs_light", "erm"),
    "files_over_tuned": ("erm_from_files", "tuned"),
    "plain_over_files": ("plain", "erm_from_files"),
}


def bare_loop(config: TrainConfig, classes: int, device: torch.device, batches: Iterator[Any], tuned: bool) -> Step:
    layout = torch.channels_last if tuned and device.type == "cuda" else torch.contiguous_format
    model: Any = timm.create_model(config.backbone, num_classes=classes)
    model.to(device, memory_format=layout)
    optimizer = torch.optim.AdamW(model.parameters(), 1e-4, fused=tuned or None)
    if tuned and config.compile:
        model.compile()

    def step() -> None:
        images, labels = next(batches)
        with autocast(config.precision if tuned else "fp32", device):
            loss = F.cross_entropy(model(images.to(device, memory_format=layout)), labels.to(device))
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()

    return step


def pil_batches(config: TrainConfig) -> Iterator[Any]:
    transform = transforms.Compose(
        [
            transforms.RandomResizedCrop(config.image_size, scale=(0.7, 1.0)),
            transforms.RandomHorizontalFlip(),
            transforms.ColorJitter(0.3, 0.3, 0.3, 0.3),
            transforms.RandomGrayscale(),
            transforms.ToTensor(),
            transforms.Normalize(timm.data.IMAGENET_DEFAULT_MEAN, timm.data.IMAGENET_DEFAULT_STD),
        ]
    )
    images: Any = ConcatDataset(
        datasets.ImageFolder(Path(str(config.data), name), transform) for name in config.sources
    )
    sampler = RandomSampler(images, replacement=True, num_samples=10**8)
    return iter(DataLoader(images, config.batch_size, sampler=sampler, num_workers=config.workers or 0))


def our_loop(config: TrainConfig, split: Split, group: Group, name: str, files: ExitStack | None = None) -> Step:
    """Reads a new batch a step if `files` can hold a loader open; otherwise feeds one batch again and again."""
    config = replace(config, method=name.partition("_")[0], method_options=METHODS[name])
    method, on_gpu = build_method(config, len(split.classes)), group.device.type == "cuda"
    data = build_steps(config, split, group, method.needs_edges)
    if files is None:
        with load_steps(data, range(1, 2), 0, on_gpu) as loader:
            loader = repeat(next(loader))
    else:
        loader = files.enter_context(load_steps(data, range(1, 10**8), config.workers or 0, on_gpu))
    engine, feed = build_engine(method, config, group), Feeder(method, 0, group.device)
    return lambda: engine.step(feed(next(loader)), 1e-4)


def time_steps(step: Step, count: int, device: torch.device) -> float:
    started = time.perf_counter()
    for _ in range(count):
        step()
    if device.type == "cuda":
        torch.cuda.synchronize()
    return (time.perf_counter() - started) / count


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", required=True)
    parser.add_argument("--backbone", default="resnet50")
    parser.add_argument("--image-size", type=int, default=224)
    parser.add_argument("--batch-size", type=int, default=160)
    parser.add_argument("--steps", type=int, default=20, help="steps in each timing")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--compile", action="store_true")
    args = vars(parser.parse_args())
    count, repeats, group = args.pop("steps"), args.pop("repeats"), Group(choose_device())
    config, split, _ = plan(TrainConfig(**args, weights="none"), group)
    device, classes, size = group.device, len(split.classes), config.image_size
    images = torch.randn(config.batch_size, size, size, 3, device=device).permute(0, 3, 1, 2)
    resident = repeat((images, torch.randint(classes, (config.batch_size,), device=device)))

    with cuda_math(tf32=True, autotune=True), ExitStack() as files:
        loops = {"tuned": bare_loop(config, classes, device, resident, tuned=True)}
        loops |= {name: our_loop(config, split, group, name) for name in METHODS}
        for step in loops.values():
            time_steps(step, 3, device)
        times: dict[str, list[float]] = {name: [] for name in loops}
        for name in chain.from_iterable(repeat(loops, repeats)):
            times[name].append(time_steps(loops[name], count, device))
        readers: dict[str, Callable[[], Step]] = {
            "erm_from_files": lambda: our_loop(config, split, group, "erm", files),
            "plain": lambda: bare_loop(config, classes, device, pil_batches(config), tuned=False),
        }
        for name, build in readers.items():  # Not in turns: a loader that rests would fill its queue for free.
            step = build()
            time_steps(step, 3 + 2 * (config.workers or 0), device)
            times[name] = [time_steps(step, count, device) for _ in range(repeats)]

    median = {name: statistics.median(values) for name, values in times.items()}
    report = {
        "device": torch.cuda.get_device_name() if device.type == "cuda" else "cpu",
        "torch": torch.__version__,
        "images_per_second": {name: round(config.batch_size / value, 1) for name, value in median.items()},
        "spread": {name: round((max(values) - min(values)) / median[name], 3) for name, values in times.items()},
        "ratios": {name: round(median[over] / median[under], 3) for name, (over, under) in RATIOS.items()},
    }
    print(json.dumps(report, indent=2))


if __name__ == "__main__":
    main()
