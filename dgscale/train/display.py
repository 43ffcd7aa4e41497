"""What a person watching a run sees."""

import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from datetime import timedelta

from rich.progress import Progress

from dgscale.console import log, progress_bar


class Display:
    """A live bar on a terminal; one plain line a logged step anywhere else."""

    def __init__(self, bar: Progress, first: int, steps: int) -> None:
        self.bar, self.first, self.steps = bar, first, steps
        self.task = bar.add_task("training", total=steps, completed=first, note="")
        self.started = time.monotonic()

    def advance(self, step: int) -> None:
        self.bar.update(self.task, completed=step, description="training")

    def scoring(self, what: str, share: float) -> None:
        self.bar.update(self.task, description=f"{what} {share:.0%}")

    def logged(self, step: int, terms: Mapping[str, float], speed: float) -> None:
        parts = ", ".join(f"{name} {value:.3f}" for name, value in terms.items())
        note = f"{speed:.0f} img/s  loss {sum(terms.values()):.3f}" + (f" ({parts})" if len(terms) > 1 else "")
        self.bar.update(self.task, note=note)
        if self.bar.disable:
            left = (time.monotonic() - self.started) * (self.steps - step) / (step - self.first)
            log.info(f"step {step}/{self.steps}  {note}  {timedelta(seconds=round(left))} left")


@contextmanager
def open_display(visible: bool, first: int, steps: int) -> Iterator[Display]:
    bar = progress_bar(visible)
    with bar:
        yield Display(bar, first, steps)
