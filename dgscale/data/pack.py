"""Reading a pack: a manifest, an index and shards of encoded images, all but the first in memory-mapped Arrow."""

import json
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from dgscale.data.catalog import Catalog, Indices
from dgscale.errors import DgscaleError, check_version, summary
from dgscale.images import UnreadableImage

PACK_VERSION = 1
MANIFEST, INDEX = "pack.json", "index.arrow"


@dataclass(frozen=True)
class Manifest:
    """`files` maps each file's name to its length. It is empty until the pack is finished."""

    version: int
    short_side: int
    quality: int
    source: str
    shard_rows: int
    batch_rows: int
    classes: list[str]
    domains: list[str]
    files: dict[str, int]


def shard_name(number: int) -> str:
    return f"shard-{number:05}.arrow"


def _damaged(path: Path, how: str) -> DgscaleError:
    return DgscaleError(f"The pack's file {path} is {how}. Copy the pack again, or run its `dgscale data pack` again.")


def read_manifest(folder: Path) -> Manifest:
    try:
        fields = json.loads((folder / MANIFEST).read_bytes())
        check_version(fields["version"], PACK_VERSION, f"The pack {folder}")
        return Manifest(**fields)
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise _damaged(folder / MANIFEST, f"missing or damaged ({summary(error)})") from error


def _open(path: Path) -> Any:
    try:
        return pa.ipc.open_file(pa.memory_map(str(path)), options=pa.ipc.IpcReadOptions(use_threads=False))
    except (OSError, pa.ArrowException) as error:
        raise _damaged(path, f"damaged ({summary(error)})") from error


class PackedImages:
    """Nothing is copied into the process: the index and the images are pages that all ranks and workers share."""

    def __init__(self, folder: Path, manifest: Manifest) -> None:
        self.folder, self.manifest = folder, manifest
        self.index = _open(folder / INDEX).get_batch(0)
        self._paths = self.index["path"]
        self._shards: dict[int, Any] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return PackedImages, (self.folder, self.manifest)

    def name(self, row: int) -> str:
        return os.fsdecode(self._paths[row].as_py())

    def stamps(self, rows: Indices) -> NDArray[np.uint32]:
        return self.index["stamp"].to_numpy()[rows]

    def read(self, row: int) -> bytes:
        shard, place = divmod(row, self.manifest.shard_rows)
        number, place = divmod(place, self.manifest.batch_rows)
        if shard not in self._shards:
            self._shards[shard] = _open(self.folder / shard_name(shard))
        try:
            batch = self._shards[shard].get_batch(number)
            batch.validate(full=True)  # A damaged offset would otherwise read outside the file.
        except (OSError, ValueError, pa.ArrowException) as error:
            raise _damaged(self.folder / shard_name(shard), f"damaged ({summary(error)})") from error
        if reason := batch["error"][place].as_py():
            raise UnreadableImage(reason)
        return batch["image"][place].as_py()


def is_pack(origin: Path) -> bool:
    return (origin / MANIFEST).is_file() or (origin / shard_name(0)).is_file()


def read_pack(folder: Path) -> Catalog:
    manifest = read_manifest(folder)
    if not manifest.files:
        raise DgscaleError(f"The pack {folder} is unfinished. Run the same `dgscale data pack` again to finish it.")
    for name, size in manifest.files.items():
        if not (path := folder / name).is_file():
            raise _damaged(path, "missing")
        if (found := path.stat().st_size) != size:
            raise _damaged(path, f"{'cut short' if found < size else 'damaged'}, at {found} bytes in place of {size}")
    store = PackedImages(folder, manifest)
    labels, domains, splits = (store.index[name].to_numpy() for name in ("label", "domain", "splits"))
    return Catalog(folder, store, tuple(manifest.classes), tuple(manifest.domains), labels, domains, splits)
