"""The ranks of a job: joining them, choosing each one's device, and passing small objects between them."""

import os
import re
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import timedelta
from typing import Any, TypeVar

import torch
import torch.distributed as dist

from dgscale.errors import DgscaleError, summary
from dgscale.views import usable_cores

T = TypeVar("T")


@dataclass(frozen=True)
class Group:
    """`host` is a gloo group for control messages, which therefore never wait on a GPU."""

    device: torch.device
    rank: int = 0
    size: int = 1
    local_rank: int = 0
    local_size: int = 1
    host: Any = None

    @property
    def is_main(self) -> bool:
        return self.rank == 0

    @property
    def backend(self) -> str:
        return "nccl" if self.device.type == "cuda" else "gloo"

    @property
    def cores(self) -> int:
        """This rank's share of the node's cores."""
        return max(usable_cores() // self.local_size, 1)

    def gather(self, value: T) -> list[T]:
        """Every rank's `value`, on every rank."""
        if self.size == 1:
            return [value]
        values: list[Any] = [None] * self.size
        dist.all_gather_object(values, value, self.host)
        return values

    def on_main(self, action: Callable[[], T]) -> T:
        """Run `action` on rank 0. Every rank gets its result, or raises its `DgscaleError`."""
        outcome: list[Any] = [_attempt(action) if self.is_main else None]
        if self.size > 1:
            dist.broadcast_object_list(outcome, 0, self.host)
        if isinstance(outcome[0], DgscaleError):
            raise outcome[0]
        return outcome[0]

    def leaders_first(self, action: Callable[[], T]) -> T:
        """Run `action` on one rank of each node, then on the rest, which find whatever it downloaded."""
        outcome = _attempt(action) if self.local_rank == 0 else None
        for error in self.gather(outcome if isinstance(outcome, DgscaleError) else None):
            if error is not None:
                raise error
        return outcome if self.local_rank == 0 else action()  # type: ignore[return-value]


def _attempt(action: Callable[[], T]) -> T | DgscaleError:
    try:
        return action()
    except DgscaleError as error:
        return error


def choose_device(local_rank: int = 0, local_size: int = 1) -> torch.device:
    if not torch.cuda.is_available():
        return torch.device("cpu")
    if local_size > (gpus := torch.cuda.device_count()):
        raise DgscaleError(
            f"This node has {gpus} GPU{'s' * (gpus > 1)} for {local_size} ranks, and each rank needs its own. "
            f"Pass --nproc_per_node {gpus}, or set CUDA_VISIBLE_DEVICES= to run on the CPU."
        )
    torch.cuda.set_device(local_rank)
    return torch.device("cuda", local_rank)


def _fresh_store(rank: int, size: int, timeout: timedelta) -> dist.Store:
    """The launcher's store, under a prefix that no earlier attempt of the job has used.

    The store outlives restarts, with the addresses of dead ranks in it. The restart count cannot be the prefix, since
    a node that rejoins counts from 0. So rank 0 picks one, and answers each rank under a key that the rank made up.
    """
    store = next(dist.rendezvous("env://", rank, size, timeout=timeout))[0]
    token = uuid.uuid4().hex
    if rank:
        store.set(f"dgscale/asks/{rank}", token)
        token = store.get(f"dgscale/answers/{token}").decode()
        store.set(f"dgscale/{token}/joined/{rank}", "")
    else:
        deadline = time.monotonic() + timeout.total_seconds()
        for other in range(1, size):
            while not store.check([f"dgscale/{token}/joined/{other}"]):
                if time.monotonic() > deadline:
                    raise dist.DistStoreError(f"rank {other} did not join")
                store.set(f"dgscale/answers/{store.get(f'dgscale/asks/{other}').decode()}", token)
                time.sleep(0.002)
    return dist.PrefixStore(f"dgscale/{token}", store)


def _connect(size: int, timeout: timedelta) -> Group:
    rank, local_rank = int(os.environ["RANK"]), int(os.environ.get("LOCAL_RANK", 0))
    local_size = int(os.environ.get("LOCAL_WORLD_SIZE") or os.environ.get("LOCAL_SIZE") or local_rank + 1)
    group = Group(choose_device(local_rank, local_size), rank, size, local_rank, local_size)
    if "OMP_NUM_THREADS" not in os.environ:  # torchrun sets it; other launchers let every rank take every core.
        torch.set_num_threads(group.cores)
    dist.init_process_group(
        group.backend,
        store=_fresh_store(rank, size, timeout),
        rank=rank,
        world_size=size,
        timeout=timeout,
        device_id=group.device if group.backend == "nccl" else None,
    )
    return replace(group, host=dist.new_group(backend="gloo", timeout=timeout))


@contextmanager
def join_group(timeout: float = 600) -> Iterator[Group]:
    """Join the ranks that the launcher's environment describes; with no launcher, a group of one."""
    size = int(os.environ.get("WORLD_SIZE", 1))
    try:
        yield Group(choose_device()) if size == 1 else _connect(size, timedelta(seconds=timeout))
    except RuntimeError as error:
        # gloo's failures have no class of their own.
        if not isinstance(error, dist.DistError) and not re.search("gloo/transport|by peer|Timed out", str(error)):
            raise
        raise DgscaleError(
            f"Lost contact with another rank, which died or was silent for longer than --timeout {timeout:g} s "
            f"({summary(error)}). The same command carries on from the last checkpoint, as --max-restarts does."
        ) from error
    # Not after an error: the other ranks would fail on the closed connection before this one has said why.
    if size > 1:
        dist.destroy_process_group()
