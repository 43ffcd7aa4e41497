"""Images as files on disk, and the catalog of what a folder, a list or a table says about them."""

import os
from collections.abc import Iterable, Sequence
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from dgscale.data.catalog import Catalog, Indices, stamp
from dgscale.images import read_file
from dgscale.names import fold


class Entry(NamedTuple):
    path: str
    label: str
    domain: str
    splits: int = 0


@lru_cache(maxsize=256)
def _spellings(folder: Path) -> dict[str, str]:
    try:
        return {fold(entry.name): entry.name for entry in folder.iterdir()}
    except OSError:
        return {}


def locate(path: Path) -> Path:
    """`path` as this disk spells it. A list made on Windows or macOS may differ in letter case or accents."""
    if os.path.exists(path) or path.parent == path:  # noqa: PTH110 (Path.exists raises on a name that is too long)
        return path
    folder = locate(path.parent)
    return folder / _spellings(folder).get(fold(path.name), path.name)


class Files:
    """Files under a root. The paths are one buffer: forked workers would slowly copy a list of strings."""

    def __init__(self, root: Path, paths: Sequence[str]) -> None:
        encoded = [os.fsencode(path) for path in paths]
        self.root = root
        self._text = b"".join(encoded)
        self._offsets = np.cumsum([0, *map(len, encoded)])

    def name(self, row: int) -> str:
        return os.fsdecode(self._text[self._offsets[row] : self._offsets[row + 1]])

    def stamps(self, rows: Indices) -> NDArray[np.uint32]:
        return np.array([stamp(name, self._size(name)) for name in map(self.name, rows.tolist())], np.uint32)

    def read(self, row: int) -> bytes:
        return read_file(locate(self.root / self.name(row)))

    def _size(self, name: str) -> int:
        try:
            return locate(self.root / name).stat().st_size
        except OSError:
            return 0


def catalog_files(origin: Path, root: Path, entries: Iterable[Entry], empty_domains: Iterable[str] = ()) -> Catalog:
    """Rows are in path order, so a list's own order changes nothing. An image listed twice alike is one row."""
    splits: dict[tuple[str, str, str], int] = {}
    for path, label, domain, bits in entries:
        splits[path, label, domain] = splits.get((path, label, domain), 0) | bits
    keys = sorted(splits, key=lambda key: (fold(key[0]), key))
    paths, labels, domains = ([key[column] for key in keys] for column in range(3))
    return Catalog.from_names(origin, Files(root, paths), labels, domains, [splits[key] for key in keys], empty_domains)
