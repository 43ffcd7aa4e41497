"""Writing a pack, shard by shard, so that an interrupted one carries on."""

import dataclasses
import hashlib
import json
import os
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import pyarrow as pa

from dgscale.data.catalog import Catalog, stamp
from dgscale.data.pack import INDEX, MANIFEST, PACK_VERSION, Manifest, read_manifest, shard_name
from dgscale.errors import DgscaleError
from dgscale.files import PARTIAL, holding, replacing, write_atomic, writing
from dgscale.images import UnreadableImage, decode, is_junk
from dgscale.views import map_ahead

SHARD_ROWS, BATCH_ROWS = 8192, 64
_JPEG_LIMIT = 65_500  # Its longest side.

_SHARD = pa.schema([("image", pa.large_binary()), ("error", pa.string())])


def shrink(data: bytes, short_side: int, quality: int) -> bytes:
    """An image within the cap keeps its bytes, so it loses nothing. A larger one becomes a JPEG at the cap."""
    image = decode(data)
    height, width = image.shape[:2]
    if min(height, width) <= short_side:
        return data
    scale = short_side / min(height, width)
    size = [min(round(side * scale), _JPEG_LIMIT) for side in (width, height)]
    smaller = cv2.cvtColor(cv2.resize(image, size, interpolation=cv2.INTER_AREA), cv2.COLOR_RGB2BGR)
    return cv2.imencode(".jpg", smaller, [cv2.IMWRITE_JPEG_QUALITY, quality])[1].tobytes()


def _describe(catalog: Catalog, short_side: int, quality: int) -> Manifest:
    columns = (catalog.store.stamps(np.arange(len(catalog.labels))), catalog.labels, catalog.domains, catalog.splits)
    source = hashlib.sha256(b"".join(column.tobytes() for column in columns)).hexdigest()[:16]
    names = list(catalog.class_names), list(catalog.domain_names)
    return Manifest(PACK_VERSION, short_side, quality, source, SHARD_ROWS, BATCH_ROWS, *names, files={})


def _save(out: Path, manifest: Manifest) -> None:
    write_atomic(out / MANIFEST, json.dumps(dataclasses.asdict(manifest), indent=1) + "\n")


def _require_same(out: Path, wanted: Manifest) -> None:
    found = read_manifest(out)
    if (found.short_side, found.quality) != (wanted.short_side, wanted.quality):
        raise DgscaleError(
            f"{out} was packed with --short-side {found.short_side} --quality {found.quality}. "
            "Give the same values to carry on, or choose another --out."
        )
    if dataclasses.replace(found, files={}) != wanted:
        raise DgscaleError(f"{out} was packed from other images, or they have changed since. Choose another --out.")


def _write_shard(path: Path, images: Iterator[tuple[bytes, str | None]], advance: Callable[[int], object]) -> None:
    with replacing(path) as scratch, pa.OSFile(str(scratch), "wb") as sink, pa.ipc.new_file(sink, _SHARD) as writer:
        while batch := list(islice(images, BATCH_ROWS)):
            writer.write_batch(pa.record_batch([list(column) for column in zip(*batch, strict=True)], schema=_SHARD))
            advance(len(batch))


def _summarise(path: Path) -> tuple[list[int], list[str | None]] | None:
    """Each image's length and error in a shard, without touching the images. None if it is missing or damaged."""
    try:
        with pa.memory_map(str(path)) as file:
            batches = pa.ipc.open_file(file).read_all().to_batches()
            offsets = [np.frombuffer(batch["image"].buffers()[1], np.int64, len(batch) + 1) for batch in batches]
            sizes = [size for each in offsets for size in np.diff(each).tolist()]
            return sizes, [error for batch in batches for error in batch["error"].to_pylist()]
    except (OSError, pa.ArrowException):
        return None


def _write_index(path: Path, catalog: Catalog, sizes: list[int]) -> None:
    names = [catalog.store.name(row) for row in range(len(sizes))]
    columns: dict[str, Any] = {
        "path": pa.array(map(os.fsencode, names), pa.large_binary()),
        "label": catalog.labels,
        "domain": catalog.domains,
        "splits": catalog.splits,
        "stamp": np.array(list(map(stamp, names, sizes)), np.uint32),
    }
    index = pa.record_batch(columns)
    with (
        replacing(path) as scratch,
        pa.OSFile(str(scratch), "wb") as sink,
        pa.ipc.new_file(sink, index.schema) as writer,
    ):
        writer.write_batch(index)


def write_pack(
    catalog: Catalog, out: Path, short_side: int, quality: int, threads: int, advance: Callable[[int], object]
) -> dict[str, str]:
    """Write or finish the pack `out`. An unreadable image keeps its row; the result has the reason for each.

    `advance` is told how many more images are done.
    """
    if not (out / MANIFEST).exists() and (out.is_file() or any(not is_junk(entry.name) for entry in out.glob("*"))):
        raise DgscaleError(f"{out} exists and is not a pack, so it was left alone. Choose another --out.")
    manifest, count = _describe(catalog, short_side, quality), len(catalog.labels)

    def prepare(row: int) -> tuple[bytes, str | None]:
        try:
            return shrink(catalog.store.read(row), short_side, quality), None
        except UnreadableImage as error:
            return b"", str(error)

    cv2.setNumThreads(0)  # The threads below each take an image.
    with holding(out, f"Another process is packing into {out}. Wait for it, or choose another --out."), writing(out):
        _require_same(out, manifest) if (out / MANIFEST).exists() else _save(out, manifest)
        for scratch in out.glob(f".*{PARTIAL}"):
            scratch.unlink()
        sizes: list[int] = []
        errors: list[str | None] = []
        shards = {
            shard_name(n): range(count)[start : start + SHARD_ROWS]
            for n, start in enumerate(range(0, count, SHARD_ROWS))
        }
        for name, rows in shards.items():
            if written := _summarise(out / name):
                advance(len(rows))
            else:
                _write_shard(out / name, map_ahead(prepare, rows, threads), advance)
                written = _summarise(out / name)
            assert written is not None
            sizes += written[0]
            errors += written[1]
        _write_index(out / INDEX, catalog, sizes)
        _save(
            out, dataclasses.replace(manifest, files={name: (out / name).stat().st_size for name in (INDEX, *shards)})
        )
    return {catalog.store.name(row): error for row, error in enumerate(errors) if error}
