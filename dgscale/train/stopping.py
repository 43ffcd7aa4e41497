"""Stopping on a signal, at the same step on every rank."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
import torch.distributed as dist

from dgscale.engine.group import Group
from dgscale.errors import DgscaleError


class Stopped(DgscaleError):
    """The run saved and stopped on request. 75 is the conventional status for "try again later"."""

    exit_status = 75


class StopRequest:
    def __init__(self, group: Group) -> None:
        self.group = group
        self.heard = False
        self._vote: tuple[torch.Tensor, Any] | None = None

    def agreed(self) -> bool:
        """Call once a step. Each vote is counted a step after it is cast, so no rank waits for it."""
        if self.group.size == 1:
            return self.heard
        if self.settle():
            return True
        ballot = torch.tensor([int(self.heard)])
        self._vote = ballot, dist.all_reduce(ballot, group=self.group.host, async_op=True)
        return False

    def settle(self) -> bool:
        """Count the vote in flight, if there is one."""
        if self._vote is None:
            return False
        (ballot, work), self._vote = self._vote, None
        work.wait()
        return bool(ballot)


@contextmanager
def listen(group: Group) -> Iterator[StopRequest]:
    """Turn SIGTERM, SIGUSR1 and a first Ctrl-C into a request. A second Ctrl-C interrupts at once."""
    request = StopRequest(group)

    def hear(number: int, _: object) -> None:
        request.heard = True
        if number == signal.SIGINT:
            signal.signal(signal.SIGINT, signal.default_int_handler)

    names = ("SIGTERM", "SIGUSR1", "SIGINT") if threading.current_thread() is threading.main_thread() else ()
    numbers = [getattr(signal, name) for name in names if hasattr(signal, name)]
    before = {number: signal.signal(number, hear) for number in numbers}
    try:
        yield request
        request.settle()
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
