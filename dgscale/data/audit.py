"""What is wrong with a data set, in sentences."""

import hashlib
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from difflib import get_close_matches
from itertools import combinations

import numpy as np
from numpy.typing import NDArray

from dgscale.data.benchmarks import BENCHMARKS
from dgscale.data.catalog import SPLITS, TEST, TRAIN, VAL, Catalog
from dgscale.images import UnreadableImage, decode
from dgscale.names import fold
from dgscale.views import map_ahead

_EXAMPLES = 10


def count_images(catalog: Catalog) -> NDArray[np.int64]:
    """`[domains, classes]`."""
    counts = np.zeros((len(catalog.domain_names), len(catalog.class_names)), np.int64)
    np.add.at(counts, (catalog.domains, catalog.labels), 1)
    return counts


def _some(items: Sequence[str], joint: str = ", ") -> str:
    more = f"{joint}and {len(items) - _EXAMPLES} more" if len(items) > _EXAMPLES else ""
    return joint.join(items[:_EXAMPLES]) + more


def _letters(name: str) -> str:
    """Without case, accents, spaces or punctuation."""
    return re.sub(
        r"[\W_]", "", "".join(c for c in unicodedata.normalize("NFKD", fold(name)) if not unicodedata.combining(c))
    )


def _spelling(catalog: Catalog, present: NDArray[np.bool_]) -> Iterator[str]:
    """A near miss counts only if no domain has both names: `horse` and `house` are two classes wherever both occur."""
    for kind, names in (("domains", catalog.domain_names), ("classes", catalog.class_names)):
        alike = defaultdict(list)
        for name in names:
            alike[_letters(name)].append(name)
        for spellings in alike.values():
            if len(spellings) > 1:
                yield f"The {kind} {' and '.join(map(repr, spellings))} differ only in spelling."
    letters = [_letters(name) for name in catalog.class_names]
    partial = np.flatnonzero(~present.all(0)).tolist()
    for first in partial:
        apart = {letters[c]: c for c in partial if c > first and not (present[:, first] & present[:, c]).any()}
        for near in get_close_matches(letters[first], apart.keys() - {letters[first]}, cutoff=0.8):
            names = catalog.class_names[first], catalog.class_names[apart[near]]
            yield f"The classes {names[0]!r} and {names[1]!r} may differ only in spelling: no domain has both."


def audit_index(catalog: Catalog) -> Iterator[str]:
    """The warnings that need no image to be read."""
    present, domains = count_images(catalog) > 0, catalog.domain_names
    for name, classes in zip(domains, present, strict=True):
        if not classes.any():
            yield f"The domain {name!r} has no images."
        elif not classes.all():
            missing = [catalog.class_names[label] for label in np.flatnonzero(~classes)]
            yield f"The domain {name!r} lacks classes: {_some(missing)}."
    for first, second in combinations(np.flatnonzero(present.any(1)).tolist(), 2):
        if not (present[first] & present[second]).any():
            yield f"The domains {domains[first]!r} and {domains[second]!r} have no class in common."
    yield from _spelling(catalog, present)
    for number, name in enumerate(domains):
        bits = catalog.splits[catalog.domains == number]
        trained = bits[bits & TRAIN > 0]
        # A test split that holds all the training images is the whole domain by design, as PACS's is.
        if leaks := int((trained & (VAL if (trained & TEST).all() else VAL | TEST) > 0).sum()):
            yield f"{leaks} training images of {name!r} are listed in another split too."
    for benchmark in BENCHMARKS.values():
        if benchmark.matches(catalog) and (difference := benchmark.difference(catalog)):
            yield difference


def audit_images(catalog: Catalog, threads: int, advance: Callable[[int], object]) -> Iterator[str]:
    """Decodes every image. Two are identical if their pixels are, whatever their files' formats and metadata."""
    store = catalog.store

    def digest(row: int) -> int | str:
        try:
            image = decode(store.read(row))
        except UnreadableImage as error:
            return str(error)
        hashed = hashlib.sha256(str(image.shape).encode())
        hashed.update(np.ascontiguousarray(image).data)
        return int.from_bytes(hashed.digest()[:12])

    unreadable, first = [], dict[int, int]()
    copies: dict[int, list[int]] = defaultdict(list)
    for row, found in enumerate(map_ahead(digest, range(len(catalog.labels)), threads)):
        if isinstance(found, str):
            unreadable.append(f"{store.name(row)} ({found})")
        elif first.setdefault(found, row) != row:
            copies[first[found]].append(row)
        advance(1)
    if unreadable:
        yield f"{len(unreadable)} files cannot be read: {_some(unreadable, '; ')}."

    split_names = [next((name for name, bit in SPLITS.items() if bits & bit), "no split") for bits in range(8)]
    for how, values, names in (
        ("under two labels", catalog.labels, catalog.class_names),
        ("in two domains", catalog.domains, catalog.domain_names),
        ("in two splits", catalog.splits, split_names),
    ):
        pairs = []
        for row, others in copies.items():
            if differing := [other for other in others if names[values[other]] != names[values[row]]]:
                pairs.append(
                    " and ".join(f"{store.name(each)} ({names[values[each]]})" for each in (row, differing[0]))
                )
        if pairs:
            yield f"{len(pairs)} identical images are {how}: {_some(pairs, '; ')}."
