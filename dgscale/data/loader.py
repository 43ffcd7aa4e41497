"""One rank's rows of each step, decoded and augmented in worker processes and handed over as uint8."""

import signal
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset, get_worker_info

from dgscale.data.augment import Recipe, canny_edges
from dgscale.data.catalog import Indices
from dgscale.data.sampler import Sampler
from dgscale.data.splits import Split
from dgscale.errors import DgscaleError, summary
from dgscale.images import Pixels, UnreadableImage, decode
from dgscale.nn.batch import Batch
from dgscale.nn.ranks import Rows
from dgscale.seeds import generator


@dataclass(frozen=True)
class StepData:
    """A step's batch in its parts, and the reason for each image in it that had to be replaced."""

    step: int
    batches: list[Batch]
    unreadable: dict[str, str]

    def pin_memory(self) -> "StepData":
        return StepData(self.step, [batch.pin_memory() for batch in self.batches], self.unreadable)


@dataclass(frozen=True)
class Steps(Dataset[StepData | DgscaleError]):
    """Indexed by step. A row's pixels depend on the seed, the step and its position, and never on the rank count.

    A batch is cut into `parts` for gradient accumulation first, and each part is then shared among the ranks.
    """

    split: Split
    sampler: Sampler
    recipe: Recipe
    seed: int
    edges: bool
    rank: int = 0
    ranks: int = 1
    parts: int = 1

    def __getitem__(self, step: int) -> StepData | DgscaleError:
        rows = self.sampler.rows(step)
        unreadable: dict[str, str] = {}
        try:
            parts = np.array_split(np.arange(len(rows)), self.parts)
            return StepData(
                step, [self._batch(step, rows[part], int(part[0]), unreadable) for part in parts], unreadable
            )
        except DgscaleError as error:  # Raised in a worker, it would come back wrapped in a traceback.
            return error

    def _batch(self, step: int, rows: Indices, offset: int, unreadable: dict[str, str]) -> Batch:
        positions = np.array_split(np.arange(len(rows)), self.ranks)[self.rank]
        size = self.recipe.size
        images = _shared_bytes(len(positions), size, size, 3)
        edges = _shared_bytes(len(positions), size, size) if self.edges else None
        for place, position in enumerate(positions.tolist()):
            rng = generator(self.seed, "augment", step, offset + position)
            framed = self.recipe.frame(self._decode(int(rows[position]), rng, unreadable), rng)
            images.numpy()[place] = self.recipe.recolour(framed, rng)
            if edges is not None:
                edges.numpy()[place] = canny_edges(framed)
        labels, domains = torch.from_numpy(self.split.labels[rows]), torch.from_numpy(self.split.domains[rows])
        return Batch(images, labels, domains, Rows(torch.from_numpy(positions), len(rows), self.ranks), edges)

    def _decode(self, row: int, rng: np.random.Generator, unreadable: dict[str, str]) -> Pixels:
        store = self.split.catalog.store
        for candidate in self._stand_ins(row, rng):
            try:
                return decode(store.read(candidate))
            except UnreadableImage as error:
                unreadable[store.name(candidate)] = str(error)
        raise DgscaleError(
            f"Cannot read {store.name(row)} ({unreadable[store.name(row)]}) or any other training image of its class "
            "in its domain. Check their paths, or repair or remove those files."
        )

    def _stand_ins(self, row: int, rng: np.random.Generator) -> Iterator[int]:
        """`row`, then others of its class and domain: the labels that every rank took from the sampler stay true."""
        yield row
        split = self.split
        alike = (split.labels[split.train] == split.labels[row]) & (split.domains[split.train] == split.domains[row])
        yield from rng.permutation(split.train[alike]).tolist()


def _shared_bytes(*shape: int) -> torch.Tensor:
    """In a worker, shared memory from the start, which saves a copy of the batch on its way out."""
    tensor = torch.empty(shape, dtype=torch.uint8)
    try:
        return tensor if get_worker_info() is None else tensor.share_memory_()
    except RuntimeError as error:
        raise DgscaleError(
            f"The loader's workers ran out of shared memory ({summary(error)}). "
            "Enlarge /dev/shm, in Docker with --shm-size, or lower --workers."
        ) from error


@contextmanager
def _deaf_children() -> Iterator[None]:
    """Schedulers and Ctrl-C signal every process of a job. Workers must outlive that, until the rank has saved."""
    if not hasattr(signal, "pthread_sigmask"):
        yield
        return
    before = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTERM, signal.SIGUSR1, signal.SIGINT})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def _checked(items: Iterator[StepData | DgscaleError]) -> Iterator[StepData]:
    for item in items:
        if isinstance(item, DgscaleError):
            raise item
        yield item


@contextmanager
def load_steps(data: Steps, steps: range, workers: int, pinned: bool) -> Iterator[Iterator[StepData]]:
    cv2.setNumThreads(0)  # The work is parallel by image already, and OpenCV's thread pool does not survive a fork.
    with _deaf_children(), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "This DataLoader will create")
        items: Any = iter(DataLoader(data, batch_size=None, sampler=steps, num_workers=workers, pin_memory=pinned))
    try:
        yield _checked(items)
    finally:
        if workers:
            items._shutdown_workers()  # They ignore SIGTERM, so the interpreter's exit would wait for them.
