"""Which images train, which validate and which are held out."""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from dgscale.console import log
from dgscale.data.catalog import TEST, TRAIN, VAL, Catalog, Indices
from dgscale.errors import DgscaleError
from dgscale.names import fold
from dgscale.seeds import generator

_DOMAINBED_HOLDOUT = 0.2  # Of the target too, though only its oracle selection uses those images.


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
        digest = hashlib.sha256()
        for rows in (self.train, self.val, self.target):
            digest.update(
                self.catalog.store.stamps(rows).tobytes() + self.labels[rows].tobytes() + self.domains[rows].tobytes()
            )
        return digest.hexdigest()[:16]


def _cells(rows: Indices, domains: Indices, labels: Indices) -> Iterator[tuple[tuple[int, int], Indices]]:
    rows = rows[np.lexsort((labels[rows], domains[rows]))]
    for cell in np.split(rows, np.flatnonzero(np.diff(labels[rows]) | np.diff(domains[rows])) + 1):
        yield (int(domains[cell[0]]), int(labels[cell[0]])), cell


def _renumber(values: Indices, kept: Sequence[int] | Indices) -> Indices:
    table = np.full(values.max() + 1, -1)
    table[kept] = np.arange(len(kept))
    return table[values]


def _draw(catalog: Catalog, rows: Indices, share: float, seed: int) -> Indices:
    """`share` of each class in each domain of `rows`, but never all of one. Names seed it, so no other cell matters."""
    drawn = []
    for (domain, label), cell in _cells(rows, catalog.domains, catalog.labels):
        rng = generator(seed, "validation", fold(catalog.domain_names[domain]), fold(catalog.class_names[label]))
        drawn.append(rng.permutation(cell)[: min(round(share * len(cell)), len(cell) - 1)])
    return np.sort(np.concatenate(drawn))


def _split_source(
    catalog: Catalog, domain: int, official: bool, val_fraction: float, seed: int
) -> tuple[Indices, Indices]:
    """A source's official test split validates if it has no validation split, as in Dassl's DomainNet."""
    rows = catalog.rows_of([domain])
    bits = catalog.splits[rows]
    if official and bits.any():
        untrained = bits & TRAIN == 0
        if untrained.all():
            raise DgscaleError(
                f"The source '{catalog.domain_names[domain]}' has official splits but none for training. "
                "Add its training list, leave it out of --sources, or ignore the splits with --protocol domainbed."
            )
        for split in (VAL, TEST):
            if len(val := rows[untrained & (bits & split > 0)]):
                return rows[~untrained], val
        rows = rows[~untrained]
    val = _draw(catalog, rows, val_fraction, seed)
    return np.setdiff1d(rows, val, assume_unique=True), val


def _choose_domains(catalog: Catalog, sources: Sequence[str], targets: Sequence[str]) -> tuple[list[int], list[int]]:
    names = catalog.domain_names
    held_out = catalog.find_domains(targets)
    used = catalog.find_domains(sources or [name for number, name in enumerate(names) if number not in held_out])
    if both := set(used) & set(held_out):
        raise DgscaleError(
            f"'{names[min(both)]}' is both a target and a source. A target must stay unseen: take it out of one list."
        )
    if not used:
        raise DgscaleError(f"Every domain in {catalog.origin} is a target, so nothing is left to train on. Name fewer.")
    return used, held_out


def split_data(
    catalog: Catalog,
    sources: Sequence[str],
    targets: Sequence[str],
    val_fraction: float,
    seed: int,
    protocol: str = "official",
    val_limit: int | None = None,
) -> Split:
    """Where no official split applies, `val_fraction` of each class in each source validates."""
    names, official = catalog.domain_names, protocol == "official"
    used, held_out = _choose_domains(catalog, sources, targets)
    trains, vals = [], []
    for domain in used:
        train, val = _split_source(catalog, domain, official, val_fraction, seed)
        trains.append(train)
        vals.append(generator(seed, "limit", fold(names[domain])).permutation(val)[:val_limit])
    train, val = np.sort(np.concatenate(trains)), np.sort(np.concatenate(vals))
    target = catalog.test_rows(held_out) if official else catalog.rows_of(held_out)
    if not official and held_out:
        target = np.setdiff1d(target, _draw(catalog, target, _DOMAINBED_HOLDOUT, seed), assume_unique=True)

    present = np.unique(catalog.labels[catalog.rows_of(used)])
    classes = tuple(catalog.class_names[label] for label in present)
    if len(classes) < 2:
        raise DgscaleError(
            f"The sources in {catalog.origin} have one class, '{classes[0]}', and a classifier needs two. "
            "Point --data at the folder that holds the domains' or the classes' folders, or at a CSV file."
        )
    labels = _renumber(catalog.labels, present)
    if len(strangers := target[labels[target] < 0]):
        log.warning(
            f"{len(strangers)} target images are of classes that no source has, such as "
            f"'{catalog.class_names[catalog.labels[strangers[0]]]}'. They will count as wrong answers."
        )
    source_names, target_names = (tuple(names[number] for number in each) for each in (used, held_out))
    return Split(
        catalog, classes, source_names, target_names, labels, _renumber(catalog.domains, used), train, val, target
    )
