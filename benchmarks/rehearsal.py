"""DomainNet's size without its pictures: python -m benchmarks.rehearsal LISTS SCRATCH [--share 0.1]

Lays out DomainNet's paths, from the official lists in LISTS where they exist, as hard links to a few small stand-in
pictures. Then packs them, and measures opening the pack and reading one epoch. Linux only.
"""

import argparse
import json
import resource
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import cv2

from dgscale.cli.train import read_config
from dgscale.data.discover import open_data
from dgscale.data.packer import write_pack
from dgscale.data.synthetic import draw_shapes
from dgscale.images import decode
from dgscale.views import usable_cores

SIZES = {
    "clipart": (33_525, 14_604),
    "infograph": (36_023, 15_582),
    "painting": (50_416, 21_850),
    "quickdraw": (120_750, 51_750),
    "real": (120_906, 52_041),
    "sketch": (48_212, 20_916),
}


def lay_out(lists: Path, scratch: Path, share: float) -> Path:
    root, pictures = scratch / "folder", []
    for number, file in enumerate(sorted(draw_shapes(scratch / "shapes", per_class=5).rglob("*.png"))):
        pictures.append(scratch / "shapes" / f"{number}.jpg")
        cv2.imwrite(str(pictures[-1]), cv2.resize(decode(file.read_bytes()), (48, 48)), [cv2.IMWRITE_JPEG_QUALITY, 70])
    classes = {int(line.split()[1]): line.split("/")[1] for line in (lists / "real_test.txt").read_text().splitlines()}
    for domain, sizes in SIZES.items():
        for name in classes.values():
            (root / domain / name).mkdir(parents=True, exist_ok=True)
        for split, size in zip(("train", "test"), sizes, strict=True):
            official = lists / f"{domain}_{split}.txt"
            made_up = (f"{domain}/{classes[n % 345]}/{split}_{n:06}.jpg {n % 345}" for n in range(size))
            lines = (official.read_text().splitlines() if official.exists() else sorted(made_up))[:: round(1 / share)]
            (root / official.name).write_text("\n".join(lines))
            for number, line in enumerate(lines):
                (root / line.split()[0]).hardlink_to(pictures[number % len(pictures)])
    return root


def private_megabytes() -> float:
    """Mapped pages of the pack are left out: they are the page cache, which every process shares."""
    line = next(line for line in Path("/proc/self/status").read_text().splitlines() if line.startswith("RssAnon"))
    return int(line.split()[1]) / 1024


def pack(folder: Path, out: Path) -> dict[str, float]:
    started = time.perf_counter()
    catalog = open_data(folder)
    listed = time.perf_counter()
    write_pack(catalog, out, 320, 90, usable_cores(), lambda _: None)
    return {
        "images": len(catalog.labels),
        "read_lists_seconds": listed - started,
        "pack_seconds": time.perf_counter() - listed,
        "pack_peak_megabytes": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024,
    }


def load(data: Path) -> dict[str, float]:
    """The first batch at the preset's full size; the epoch at 32 px, to be quick."""
    import torch

    from dgscale.engine.group import Group
    from dgscale.train.run import build_steps, plan

    flags, group = (
        ["--data", str(data), "--preset", "fsdcl-domainnet", "--target", "sketch"],
        Group(torch.device("cpu")),
    )
    config, small = read_config(flags), read_config([*flags, "--image-size", "32", "--augment", "none"])
    memory, started = private_megabytes(), time.perf_counter()
    config, split, _ = plan(config, group)
    build_steps(config, split, group, edges=True)[1]
    report = {"first_batch_seconds": time.perf_counter() - started, "index_megabytes": private_megabytes() - memory}
    steps, count = build_steps(small, split, group, edges=False), len(split.train) // config.batch_size
    for step in range(1, count + 1):
        steps[step]
        if step in (count // 10, count // 2, count):
            report[f"megabytes_at_{step / count:.0%}_of_an_epoch"] = private_megabytes() - memory
    return report


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("lists", type=Path)
    parser.add_argument("scratch", type=Path, help="a new folder")
    parser.add_argument("--share", type=float, default=1.0)
    args = parser.parse_args()
    args.scratch.mkdir(parents=True)
    folder, out = lay_out(args.lists, args.scratch, args.share), args.scratch / "pack"
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as fresh:
        report = fresh.submit(pack, folder, out).result() | fresh.submit(load, out).result()
    print(json.dumps({name: round(value, 2) for name, value in report.items()}, indent=2))


if __name__ == "__main__":
    main()
