"""Which images train, which validate and which are held out."""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from dgscale.console import log
from dgscale.data.catalog import Catalog, Indices
from dgscale.errors import DgscaleError
from dgscale.names import fold
from dgscale.seeds import generator


@dataclass(frozen=True)
class Split:
    """`train`, `val` and `target` are catalog rows. `labels` and `domains` number every row as the model does.

    The numbering comes from the sources alone, so nothing about a target can reach training. Elsewhere it is -1.
    """

    catalog: Catalog
    classes: tuple[str, ...]
    sources: tuple[str, ...]
    targets: tuple[str, ...]
    labels: Indices
    domains: Indices
    train: Indices
    val: Indices
    target: Indices

    def cells(self) -> dict[tuple[int, int], Indices]:
        """The training rows of each (domain, class) that has any."""
        return dict(_cells(self.train, self.domains, self.labels))

    def fingerprint(self) -> str:
        """Changes when an image in use is added, removed, renamed, relabelled or changes in length."""
        store, digest = self.catalog.store, hashlib.sha256()
        for rows in (self.train, self.val, self.target):
            for row in rows.tolist():
                digest.update(f"{store.name(row)}\0{store.size(row)}\0".encode(errors="surrogateescape"))
            digest.update(self.labels[rows].tobytes() + self.domains[rows].tobytes())
        return digest.hexdigest()[:16]


def _cells(rows: Indices, domains: Indices, labels: Indices) -> Iterator[tuple[tuple[int, int], Indices]]:
    rows = rows[np.lexsort((labels[rows], domains[rows]))]
    for cell in np.split(rows, np.flatnonzero(np.diff(labels[rows]) | np.diff(domains[rows])) + 1):
        yield (int(domains[cell[0]]), int(labels[cell[0]])), cell


def _renumber(values: Indices, kept: Sequence[int] | Indices) -> Indices:
    table = np.full(values.max() + 1, -1)
    table[kept] = np.arange(len(kept))
    return table[values]


def split_data(
    catalog: Catalog, sources: Sequence[str], targets: Sequence[str], val_fraction: float, seed: int
) -> Split:
    """Hold out `val_fraction` of each class in each source domain, always leaving it one training image."""
    names = catalog.domain_names
    held_out = catalog.find_domains(targets)
    used = catalog.find_domains(sources or [name for number, name in enumerate(names) if number not in held_out])
    if both := set(used) & set(held_out):
        raise DgscaleError(
            f"'{names[min(both)]}' is both a target and a source. A target must stay unseen: take it out of one list."
        )
    if not used:
        raise DgscaleError(f"Every domain in {catalog.origin} is a target, so nothing is left to train on. Name fewer.")
    source_rows, target_rows = catalog.rows_of(used), catalog.rows_of(held_out)
    present = np.unique(catalog.labels[source_rows])
    classes = tuple(catalog.class_names[label] for label in present)
    if len(classes) < 2:
        raise DgscaleError(
            f"The sources in {catalog.origin} have one class, '{classes[0]}', and a classifier needs two. "
            "Point --data at the folder that holds the domains' or the classes' folders."
        )
    labels, domains = _renumber(catalog.labels, present), _renumber(catalog.domains, used)
    if len(strangers := target_rows[labels[target_rows] < 0]):
        log.warning(
            f"{len(strangers)} target images are of classes that no source has, such as "
            f"'{catalog.class_names[catalog.labels[strangers[0]]]}'. They will count as wrong answers."
        )

    validates = np.zeros(len(labels), bool)
    for (domain, label), cell in _cells(source_rows, domains, labels):
        rng = generator(seed, "validation", fold(names[used[domain]]), fold(classes[label]))
        validates[rng.permutation(cell)[: min(round(val_fraction * len(cell)), len(cell) - 1)]] = True
    return Split(
        catalog,
        classes,
        tuple(names[number] for number in used),
        tuple(names[number] for number in held_out),
        labels,
        domains,
        train=source_rows[~validates[source_rows]],
        val=np.flatnonzero(validates),
        target=target_rows,
    )
