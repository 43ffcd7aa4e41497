"""Progress and warnings, which go to stderr: live bars on a terminal, plain lines anywhere else."""

import logging
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from dgscale.names import printable

if TYPE_CHECKING:
    from rich.progress import Progress

log = logging.getLogger("dgscale")


class _Stderr(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        # sys.stderr is looked up each time, since a live bar swaps it to print lines above itself.
        prefix = "warning: " if record.levelno == logging.WARNING else ""
        print(prefix + printable(record.getMessage()), file=sys.stderr, flush=True)


def show_log() -> None:
    log.handlers = [_Stderr()]
    log.setLevel(logging.INFO)
    log.propagate = False


@contextmanager
def quiet(*names: str) -> Iterator[None]:
    """Silence other libraries' loggers, around work whose failure we report ourselves."""
    levels = {logging.getLogger(name): logging.getLogger(name).level for name in names}
    for logger in levels:
        logger.setLevel(logging.CRITICAL)
    try:
        yield
    finally:
        for logger, level in levels.items():
            logger.setLevel(level)


def progress_bar(visible: bool = True) -> "Progress":
    """A bar that vanishes when done, and is disabled off a terminal. Each task needs a `note` field."""
    from rich import progress
    from rich.console import Console
    from rich.table import Column

    return progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(bar_width=20),
        progress.MofNCompleteColumn(),
        progress.TimeRemainingColumn(),
        progress.TextColumn("{task.fields[note]}", markup=False, table_column=Column(overflow="fold")),
        console=Console(stderr=True, highlight=False),
        transient=True,
        redirect_stdout=sys.stdout.isatty(),
        refresh_per_second=4,
        disable=not (visible and sys.stderr.isatty()),
    )


@contextmanager
def counting(what: str, total: int, visible: bool = True) -> Iterator[Callable[[int], None]]:
    """Yields a function to tell of more items done. Off a terminal, long work logs a line every half minute."""
    bar, logged = progress_bar(visible), time.monotonic()
    task = bar.add_task(what, total=total, note="")

    def advance(count: int) -> None:
        nonlocal logged
        bar.advance(task, count)
        if visible and bar.disable and time.monotonic() - logged > 30:
            logged = time.monotonic()
            log.info(f"{what} {bar.tasks[0].completed:,.0f}/{total:,}")

    with bar:
        yield advance
