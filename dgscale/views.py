"""Batches of evaluation views, decoded in threads while the model runs."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from itertools import islice
from typing import Generic, TypeVar

import numpy as np

from dgscale.card import ModelCard
from dgscale.images import Pixels, UnreadableImage

Item = TypeVar("Item")
Result = TypeVar("Result")


@dataclass(frozen=True)
class Views(Generic[Item]):
    """`pixels` has a row for every item. The row of an item in `errors`, which maps its place to a reason, is blank."""

    items: list[Item]
    pixels: Pixels
    errors: dict[int, str]


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def map_ahead(
    function: Callable[[Item], Result], items: Iterable[Item], threads: int, ahead: int = 0
) -> Iterator[Result]:
    """`map` in threads: in order, and only `ahead` items (or four a thread) in front of the reader."""
    pending: deque[Future[Result]] = deque()
    with ThreadPoolExecutor(threads) as pool:
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > max(ahead, 4 * threads):
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


def view_batches(
    card: ModelCard, items: Iterable[Item], read: Callable[[Item], bytes], batch_size: int, threads: int
) -> Iterator[Views[Item]]:
    """Keeps the order of `items`, and works two batches ahead."""

    def view(item: Item) -> tuple[Item, Pixels, str | None]:
        try:
            return item, card.view(read(item)), None
        except UnreadableImage as error:
            return item, np.zeros((card.size, card.size, 3), np.uint8), str(error)

    viewed = map_ahead(view, items, threads, 2 * batch_size)
    while batch := list(islice(viewed, batch_size)):
        chunk, pixels, errors = zip(*batch, strict=True)
        yield Views(list(chunk), np.stack(pixels), {place: error for place, error in enumerate(errors) if error})
