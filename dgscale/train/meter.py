"""Loss terms and timings, summed on the device between logging steps."""

import time
from collections.abc import Iterator
from dataclasses import dataclass

from torch import Tensor

from dgscale.data.loader import StepData
from dgscale.engine.base import add_terms
from dgscale.engine.group import Group


@dataclass(frozen=True)
class Reading:
    """Means over the steps since the last reading, for the global batch. `data_wait` is a share of the time."""

    terms: dict[str, float]
    steps_per_second: float
    data_wait: float
    unreadable: dict[str, str]


class Meter:
    def __init__(self, group: Group) -> None:
        self.group = group
        self.restart()

    def restart(self) -> None:
        self.totals: dict[str, Tensor] = {}
        self.unreadable: dict[str, str] = {}
        self.steps, self.waited, self.started = 0, 0.0, time.perf_counter()

    def timed(self, loader: Iterator[StepData]) -> Iterator[StepData]:
        while True:
            asked = time.perf_counter()
            if (data := next(loader, None)) is None:
                return
            self.waited += time.perf_counter() - asked
            self.unreadable |= data.unreadable
            yield data

    def add(self, terms: dict[str, Tensor]) -> None:
        self.totals = add_terms(self.totals, terms)
        self.steps += 1

    def read(self) -> Reading:
        """Waits on the device and on the other ranks."""
        mine = {name: float(total) / self.steps for name, total in self.totals.items()}
        elapsed = time.perf_counter() - self.started
        terms, waits, unreadable = zip(*self.group.gather((mine, self.waited / elapsed, self.unreadable)), strict=True)
        return Reading(
            {name: sum(each[name] for each in terms) / len(terms) for name in mine},
            self.steps / elapsed,
            max(waits),
            {name: reason for each in unreadable for name, reason in each.items()},
        )
