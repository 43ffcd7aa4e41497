"""Which images make up each step's global batch, as a pure function of the seed and the step."""

from typing import Protocol

import numpy as np

from dgscale.data.catalog import Indices
from dgscale.data.splits import Split
from dgscale.seeds import generator


class Sampler(Protocol):
    def rows(self, step: int) -> Indices:
        """The catalog rows of `step`, which counts from 1."""


class _Shuffled:
    """An endless sequence of `rows`, in a new order on each pass, that can be read at any offset."""

    def __init__(self, rows: Indices, seed: int, name: int | str) -> None:
        self.rows, self.seed, self.name = rows, seed, name
        self._pass, self._order = -1, rows

    def at(self, offset: int) -> int:
        number, place = divmod(offset, len(self.rows))
        if number != self._pass:
            self._pass, self._order = number, generator(self.seed, "order", self.name, number).permutation(self.rows)
        return int(self._order[place])


class TurnSampler:
    """Pools of rows take turns, row by row. Any run of rows is as balanced as its length allows, across steps too."""

    def __init__(self, pools: list[Indices], batch_size: int, seed: int) -> None:
        self.pools = [_Shuffled(rows, seed, name) for name, rows in enumerate(pools)]
        self.batch_size = batch_size

    def rows(self, step: int) -> Indices:
        places, turns = range((step - 1) * self.batch_size, step * self.batch_size), len(self.pools)
        return np.array([self.pools[place % turns].at(place // turns) for place in places])


class ClassSampler:
    """Runs of `per_class` rows of one class, which go round the domains that have it. Classes come up equally often."""

    def __init__(self, split: Split, batch_size: int, seed: int, per_class: int) -> None:
        self.batch_size, self.per_class = batch_size, per_class
        self.cells: dict[int, list[_Shuffled]] = {}
        for (domain, label), rows in split.cells().items():
            self.cells.setdefault(label, []).append(_Shuffled(rows, seed, f"{domain}/{label}"))
        self.classes = _Shuffled(np.array(sorted(self.cells)), seed, "classes")

    def rows(self, step: int) -> Indices:
        # Each batch starts a new run. If the last run is cut short, the images that it misses wait for the next pass.
        runs = -(-self.batch_size // self.per_class)
        rows = []
        for pick in range((step - 1) * runs, step * runs):
            label = self.classes.at(pick)
            cells, earlier = self.cells[label], pick // len(self.cells) * self.per_class
            for drawn in range(earlier, earlier + self.per_class):
                rows.append(cells[(drawn + label) % len(cells)].at(drawn // len(cells)))
        return np.array(rows[: self.batch_size])


def make_sampler(kind: str, split: Split, batch_size: int, seed: int, per_class: int = 4) -> Sampler:
    if kind == "class-aware":
        return ClassSampler(split, batch_size, seed, per_class)
    if kind == "pooled":
        return TurnSampler([split.train], batch_size, seed)
    pools = [split.train[split.domains[split.train] == domain] for domain in range(len(split.sources))]
    return TurnSampler(pools, batch_size, seed)
