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


@dataclass(frozen=True)
class Views(Generic[Item]):
    """`pixels` has a row for every item. The row of an item in `errors`, which maps its place to a reason, is blank."""

    items: list[Item]
    pixels: Pixels
    errors: dict[int, str]


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def view_batches(
    card: ModelCard, items: Iterable[Item], read: Callable[[Item], bytes], batch_size: int, threads: int
) -> Iterator[Views[Item]]:
    """Keeps the order of `items`, and holds three batches at most."""

    def fill(views: Views[Item], place: int) -> None:
        try:
            views.pixels[place] = card.view(read(views.items[place]))
        except UnreadableImage as error:
            views.errors[place] = str(error)

    remaining = iter(items)
    ahead: deque[tuple[Views[Item], list[Future[None]]]] = deque()
    with ThreadPoolExecutor(threads) as pool:
        while True:
            while len(ahead) < 3 and (chunk := list(islice(remaining, batch_size))):
                views = Views(chunk, np.zeros((len(chunk), card.size, card.size, 3), np.uint8), {})
                ahead.append((views, [pool.submit(fill, views, place) for place in range(len(chunk))]))
            if not ahead:
                return
            views, jobs = ahead.popleft()
            for job in jobs:
                job.result()
            yield views
