"""Images as files on disk, and the catalog of what a folder, a list or a table says about them."""

import os
from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import chain, pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from dgscale.console import log
from dgscale.data.catalog import Catalog, Indices, stamp
from dgscale.errors import DgscaleError
from dgscale.images import read_file
from dgscale.names import fold
from dgscale.views import map_ahead

WRAPPERS = ("images", "kfold")  # Folders that published archives put between the levels that mean something.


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
        """In threads, since each look at a file on a cluster's file system is a round trip."""
        chunks = (rows[start : start + 1000].tolist() for start in range(0, len(rows), 1000))
        return np.fromiter(chain.from_iterable(map_ahead(self._stamps, chunks, threads=8)), np.uint32)

    def read(self, row: int) -> bytes:
        return read_file(locate(self.root / self.name(row)))

    def _stamps(self, rows: list[int]) -> list[int]:
        stamps = []
        for name in map(self.name, rows):
            try:
                stamps.append(stamp(name, locate(self.root / name).stat().st_size))
            except OSError:
                stamps.append(stamp(name, 0))
        return stamps


def find_root(folder: Path, samples: Sequence[str]) -> Path:
    """Where listed paths start from: `folder`, or a wrapper in it."""
    for root in (locate(folder / name) for name in ("", *WRAPPERS)):
        if any(locate(root / path).exists() for path in samples):
            return root
    log.warning(f"None of the first files listed exists, such as {folder / samples[0]}. Paths start from {folder}.")
    return folder


def catalog_files(origin: Path, root: Path, entries: Iterable[Entry], empty_domains: Iterable[str] = ()) -> Catalog:
    """Rows are in path order, so a list's own order changes nothing. An image listed twice alike is one row."""
    splits: dict[tuple[str, str, str], int] = {}
    for path, label, domain, bits in entries:
        splits[path, label, domain] = splits.get((path, label, domain), 0) | bits
    keys = sorted(splits, key=lambda key: (fold(key[0]), key))
    for first, second in pairwise(keys):
        if first[0] == second[0] and fold(first[2]) != fold(second[2]):
            raise DgscaleError(
                f"{origin} lists {first[0]} in two domains, '{first[2]}' and '{second[2]}', so neither could be held "
                "out. Keep each image in one domain."
            )
    paths, labels, domains = ([key[column] for key in keys] for column in range(3))
    return Catalog.from_names(origin, Files(root, paths), labels, domains, [splits[key] for key in keys], empty_domains)
