"""The training loop, and what it does between steps: log, validate, select and save."""

import dataclasses
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NoReturn

from torch import Tensor

from dgscale.config import TrainConfig
from dgscale.console import log
from dgscale.data.answers import warn_unreadable
from dgscale.data.catalog import Indices
from dgscale.data.loader import StepData
from dgscale.data.splits import Split
from dgscale.engine.base import Engine
from dgscale.engine.checkpoints import Checkpoint, save_checkpoint
from dgscale.engine.group import Group
from dgscale.engine.optim import learning_rate
from dgscale.errors import DgscaleError
from dgscale.nn.models import save_model
from dgscale.runs import Run
from dgscale.scores import Scores
from dgscale.train.display import Display
from dgscale.train.evaluate import Evaluator
from dgscale.train.feed import Feeder
from dgscale.train.folder import append
from dgscale.train.meter import Meter
from dgscale.train.stopping import Stopped, StopRequest

MAX_UNREADABLE = 0.02  # The share of training images that may be replaced.
_MODEL = "backbone.model."


@dataclass
class Progress:
    """The loop's own state. A checkpoint holds it as JSON."""

    validated_step: int = 0
    selected_step: int = 0
    selected_accuracy: float | None = None
    skipped_steps: int = 0
    unreadable: list[str] = field(default_factory=list)


@dataclass
class Loop:
    """Every rank runs all of it, and comes to the same decisions."""

    config: TrainConfig
    identity: Mapping[str, Any]
    run: Run
    split: Split
    group: Group
    engine: Engine
    feed: Feeder
    evaluator: Evaluator
    display: Display
    stop: StopRequest
    step: int = 0
    progress: Progress = field(default_factory=Progress)
    selected: dict[str, Tensor] = field(default_factory=dict)

    def train(self, loader: Iterator[StepData]) -> None:
        self._validate_and_save(stopping=False, saving=False)  # A stop may have put this step's validation off.
        meter = Meter(self.group)
        for data in meter.timed(loader):
            self.step = data.step
            meter.add(self.engine.step(self.feed(data), learning_rate(self.config, self.step)))
            self.display.advance(self.step)
            stopping = self.stop.agreed()
            saving = self._due(self.config.checkpoint_every)
            if stopping or saving or self._due(self.config.eval_every) or self._due(self.config.log_every):
                self._log(meter)
                self._validate_and_save(stopping, saving)
                meter.restart()

    def resume(self, checkpoint: Checkpoint, any_step: StepData) -> None:
        self.engine.load(checkpoint.engine, self.feed(any_step))
        self.step, self.selected = checkpoint.step, checkpoint.selected
        self.progress = Progress(**checkpoint.notes["progress"])

    def score(self, what: str, weights: Mapping[str, Tensor], rows: Indices, precision: str = "fp32") -> Scores:
        def carry_on(share: float) -> bool:
            self.display.scoring(what, share)
            return not self.stop.heard

        return self.evaluator.score(weights, rows, precision, carry_on) or self._save_and_stop()

    def save_selected(self) -> None:
        self.group.on_main(lambda: save_model(self.run.model, self.evaluator.model.card, self.selected))

    def _due(self, interval: int | None) -> bool:
        return self.step == self.config.steps or self.step % (interval or 1) == 0

    def _log(self, meter: Meter) -> None:
        reading = meter.read()
        if broken := [name for name, value in reading.terms.items() if not math.isfinite(value)]:
            self._diverged(f"The loss is not finite ({', '.join(broken)})")
        self._note_unreadable(reading.unreadable)
        self.progress.skipped_steps += self.engine.skipped_steps()
        speed = reading.steps_per_second * self.config.batch_size
        row = {"step": self.step, "loss": sum(reading.terms.values()), **reading.terms}
        row |= {"lr": learning_rate(self.config, self.step), "images_per_second": speed, "data_wait": reading.data_wait}
        if self.config.precision == "fp16":
            row["skipped_steps"] = self.progress.skipped_steps
        self.group.on_main(lambda: append(self.run.metrics, row))
        self.display.logged(self.step, reading.terms, speed)

    def _note_unreadable(self, reasons: Mapping[str, str]) -> None:
        new = {name: reason for name, reason in reasons.items() if name not in self.progress.unreadable}
        warn_unreadable(new, "Another image of its class and domain takes its place.")
        self.progress.unreadable += sorted(new)
        if (count := len(self.progress.unreadable)) > max(1, MAX_UNREADABLE * len(self.split.train)):
            raise DgscaleError(
                f"{count} of the {len(self.split.train)} training images cannot be read, which is more than "
                f"{MAX_UNREADABLE:.0%}. Repair or remove the files named above."
            )

    def _validate_and_save(self, stopping: bool, saving: bool) -> None:
        if stopping:
            self._save_and_stop()
        if self.progress.validated_step < self.step and self._due(self.config.eval_every):
            self._validate()
        if saving:
            self._save()

    def _validate(self) -> None:
        """Only source images are seen here. A tie goes to the later step."""
        progress, weights = self.progress, self._finite(self.engine.weights())
        weights = {name.removeprefix(_MODEL): values for name, values in weights.items() if name.startswith(_MODEL)}
        scores = self.score("validating", weights, self.split.val, self.config.precision)
        accuracy, progress.validated_step = scores.mean_accuracy, self.step
        better = self.config.select == "last" or (accuracy or 0) >= (progress.selected_accuracy or 0)
        if accuracy is not None:
            row = {"step": self.step, "source_val_accuracy": accuracy, "by_domain": scores.accuracy}
            self.group.on_main(lambda: append(self.run.validation, row))
            log.info(f"step {self.step}/{self.config.steps}  source validation {accuracy:.1%}")
        if better:
            self.selected, progress.selected_step, progress.selected_accuracy = weights, self.step, accuracy
            self.save_selected()

    def _save(self) -> None:
        state = self.engine.state()
        self._finite(state.weights)
        notes = {**self.identity, "progress": dataclasses.asdict(self.progress)}
        checkpoint = Checkpoint(self.step, state, self.selected, notes)
        self.group.on_main(lambda: save_checkpoint(self.run.checkpoints, checkpoint, self.config.keep_checkpoints))

    def _save_and_stop(self) -> NoReturn:
        self._save()
        raise Stopped(f"Stopped at step {self.step} and saved in {self.run.path}. The same command carries on.")

    def _finite(self, weights: dict[str, Tensor]) -> dict[str, Tensor]:
        """An update can ruin the weights a step before the loss shows it."""
        if not all(values.isfinite().all() for values in weights.values()):
            self._diverged("The weights are not finite")
        return weights

    def _diverged(self, symptom: str) -> NoReturn:
        wider = ", or --precision bf16" if self.config.precision == "fp16" else ""
        raise DgscaleError(
            f"{symptom} by step {self.step}, so training stopped; what was saved before is untouched. "
            f"Try a lower --lr than {self.config.lr}, or --clip-grad 1{wider}."
        )
