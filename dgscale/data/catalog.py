"""The index of a data set: a few flat arrays, whatever the images are stored in."""

import os
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from dgscale.errors import DgscaleError, unknown
from dgscale.images import read_file
from dgscale.names import fold

Indices = NDArray[np.int64]


class Store(Protocol):
    """Encoded images by row number."""

    def name(self, row: int) -> str:
        """The image's path within the data set."""

    def size(self, row: int) -> int:
        """Its length in bytes; 0 if it cannot be read."""

    def read(self, row: int) -> bytes:
        """Raises `UnreadableImage`."""


class Files:
    """Files under a root. The paths are one buffer: forked workers would slowly copy a list of strings."""

    def __init__(self, root: Path, paths: Sequence[str]) -> None:
        encoded = [os.fsencode(path) for path in paths]
        self.root = root
        self._text = b"".join(encoded)
        self._offsets = np.cumsum([0, *map(len, encoded)])

    def name(self, row: int) -> str:
        return os.fsdecode(self._text[self._offsets[row] : self._offsets[row + 1]])

    def size(self, row: int) -> int:
        try:
            return (self.root / self.name(row)).stat().st_size
        except OSError:
            return 0

    def read(self, row: int) -> bytes:
        return read_file(self.root / self.name(row))


def number_names(names: Sequence[str], also: Sequence[str] = ()) -> tuple[tuple[str, ...], Indices]:
    """The distinct names among `names` and `also`, sorted, and the number of each of `names`."""
    keys = {name: fold(name) for name in sorted({*names, *also}, reverse=True)}
    spelling = {key: unicodedata.normalize("NFC", name) for name, key in keys.items()}
    order = {key: number for number, key in enumerate(sorted(spelling))}
    return tuple(spelling[key] for key in order), np.array([order[keys[name]] for name in names], np.int64)


@dataclass(frozen=True)
class Catalog:
    """`labels` and `domains` have a row an image, and index `class_names` and `domain_names`."""

    origin: Path
    store: Store
    class_names: tuple[str, ...]
    domain_names: tuple[str, ...]
    labels: Indices
    domains: Indices

    def find_domains(self, names: Sequence[str]) -> list[int]:
        """The numbers of the named domains, sorted. Each must hold images."""
        known = {fold(name): number for number, name in enumerate(self.domain_names)}
        counts = np.bincount(self.domains, minlength=len(self.domain_names))
        for name in names:
            if fold(name) not in known:
                raise unknown("domain", name, self.domain_names)
            if not counts[known[fold(name)]]:
                raise DgscaleError(
                    f"The domain '{name}' in {self.origin} has no images. "
                    "Put some in its class folders, remove it, or name the domains to use."
                )
        return sorted({known[fold(name)] for name in names})

    def rows_of(self, domains: Sequence[int]) -> Indices:
        return np.flatnonzero(np.isin(self.domains, domains))
