"""Which images make up each step's global batch, as a pure function of the seed and the step."""

import numpy as np

from dgscale.data.catalog import Indices
from dgscale.data.splits import Split
from dgscale.seeds import generator


class _Shuffled:
    """An endless sequence of `rows`, in a new order on each pass, that can be read at any offset."""

    def __init__(self, rows: Indices, seed: int, name: int) -> None:
        self.rows, self.seed, self.name = rows, seed, name
        self._pass, self._order = -1, rows

    def take(self, offsets: Indices) -> Indices:
        passes, places = np.divmod(offsets, len(self.rows))
        taken = np.empty_like(offsets)
        for number in np.unique(passes).tolist():
            if number != self._pass:
                self._pass, self._order = (
                    number,
                    generator(self.seed, "order", self.name, number).permutation(self.rows),
                )
            taken[passes == number] = self._order[places[passes == number]]
        return taken


class TurnSampler:
    """Pools of rows take turns, row by row. Any run of rows is as balanced as its length allows, across steps too."""

    def __init__(self, pools: list[Indices], batch_size: int, seed: int) -> None:
        self.pools = [_Shuffled(rows, seed, name) for name, rows in enumerate(pools)]
        self.batch_size = batch_size

    def rows(self, step: int) -> Indices:
        """The catalog rows of `step`, which counts from 1."""
        offsets, turns = np.divmod(np.arange((step - 1) * self.batch_size, step * self.batch_size), len(self.pools))
        rows = np.empty_like(offsets)
        for turn, pool in enumerate(self.pools):
            rows[turns == turn] = pool.take(offsets[turns == turn])
        return rows


def make_sampler(kind: str, split: Split, batch_size: int, seed: int) -> TurnSampler:
    if kind == "pooled":
        return TurnSampler([split.train], batch_size, seed)
    pools = [split.train[split.domains[split.train] == domain] for domain in range(len(split.sources))]
    return TurnSampler(pools, batch_size, seed)
