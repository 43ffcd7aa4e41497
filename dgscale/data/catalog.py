"""The index of a data set: a few flat arrays, whatever the images are stored in."""

import unicodedata
import zlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from dgscale.errors import DgscaleError, suggest, unknown
from dgscale.names import fold

Indices = NDArray[np.int64]

# The official splits that an image belongs to, as bits. PACS's test list repeats its other two.
TRAIN, VAL, TEST = 1, 2, 4
SPLITS = {"train": TRAIN, "val": VAL, "test": TEST}
SPLIT_WORDS = SPLITS | {"training": TRAIN, "valid": VAL, "validation": VAL, "crossval": VAL, "testing": TEST}


class Store(Protocol):
    """Encoded images by row number."""

    def name(self, row: int) -> str:
        """The image's path within the data set."""

    def stamps(self, rows: Indices) -> NDArray[np.uint32]:
        """The `stamp` of each row."""

    def read(self, row: int) -> bytes:
        """Raises `UnreadableImage`."""


def split_bit(word: str, where: object) -> int:
    if fold(word) not in SPLIT_WORDS:
        raise DgscaleError(f"{where}: unknown split '{word}'.{suggest(word, SPLIT_WORDS)}")
    return SPLIT_WORDS[fold(word)]


def stamp(name: str, size: int) -> int:
    """Tells, without reading an image, that it was renamed or changed in length."""
    return zlib.crc32(f"{name}\0{size}".encode(errors="surrogateescape"))


@dataclass(frozen=True)
class Catalog:
    """`labels`, `domains` and `splits` have a row an image. The first two index `class_names` and `domain_names`."""

    origin: Path
    store: Store
    class_names: tuple[str, ...]
    domain_names: tuple[str, ...]
    labels: Indices
    domains: Indices
    splits: NDArray[np.uint8]

    @classmethod
    def from_names(
        cls,
        origin: Path,
        store: Store,
        classes: Sequence[str],
        domains: Sequence[str],
        splits: Sequence[int],
        empty_domains: Iterable[str] = (),
    ) -> "Catalog":
        class_names, labels = _number(classes)
        domain_names, numbers = _number(domains, empty_domains)
        return cls(origin, store, class_names, domain_names, labels, numbers, np.array(splits, np.uint8))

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

    def rows_of(self, domains: Sequence[int], split: int | None = None) -> Indices:
        """The rows of `domains`; with `split`, those in that official split."""
        return np.flatnonzero(np.isin(self.domains, domains) & (True if split is None else self.splits & split > 0))

    def test_rows(self, domains: Sequence[int]) -> Indices:
        """Each domain's official test split, or the whole domain if it has none."""
        tested = np.unique(self.domains[self.splits & TEST > 0])
        return np.flatnonzero(
            np.isin(self.domains, domains) & ((self.splits & TEST > 0) | ~np.isin(self.domains, tested))
        )


def _number(names: Sequence[str], also: Iterable[str] = ()) -> tuple[tuple[str, ...], Indices]:
    """The distinct names among `names` and `also`, sorted, and the number of each of `names`."""
    keys = {name: fold(name) for name in sorted({*names, *also}, reverse=True)}
    spelling = {key: unicodedata.normalize("NFC", name) for name, key in keys.items()}
    order = {key: number for number, key in enumerate(sorted(spelling))}
    return tuple(spelling[key] for key in order), np.array([order[keys[name]] for name in names], np.int64)
