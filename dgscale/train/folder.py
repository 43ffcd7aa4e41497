"""A run's folder while a job trains in it. Only rank 0 touches it."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from dgscale.config import TrainConfig
from dgscale.engine.checkpoints import Checkpoint, load_checkpoint
from dgscale.errors import DgscaleError
from dgscale.files import PARTIAL, holding, write_atomic, writing
from dgscale.flags import flag
from dgscale.runs import Run


@contextmanager
def claim(run: Run) -> Iterator[None]:
    """Hold the folder against other jobs."""
    if not (run.checkpoints.exists() or run.result.exists()):
        for file in (run.config, run.metrics, run.validation, run.model):
            if file.exists():
                raise DgscaleError(
                    f"{run.path} is not a run, and training would overwrite {file}. Choose another --out."
                )
    with holding(run.path, f"Another job is training in {run.path}. Wait for it, or choose another --out."):
        with writing(run.path):
            run.checkpoints.mkdir(exist_ok=True)
        yield


def identity(config: TrainConfig, fingerprint: str) -> dict[str, Any]:
    """What checkpoints and results record of their run, so that only the same run carries on from them."""
    return {"settings": config.binding(), "data_fingerprint": fingerprint}


def _require_same(run: Run, saved: Mapping[str, Any], config: TrainConfig, fingerprint: str) -> None:
    before, now = TrainConfig().binding() | saved["settings"], config.binding()
    changed = [name for name in now if name in before and before[name] != now[name]]
    if before["method"] != now["method"]:
        changed = [name for name in changed if not name.startswith("method.")]
    if changed:
        changes = "; ".join(f"{flag(name)} was {before[name]}, now {now[name]}" for name in changed)
        raise DgscaleError(
            f"{run.path} holds a run with other settings: {changes}. "
            f"Choose another --out, or carry that run on with --config {run.config}."
        )
    if saved["data_fingerprint"] != fingerprint:
        raise DgscaleError(
            f"The data in {config.data} has changed since the run in {run.path} began: images were added, removed, "
            "renamed or altered. Restore them, or choose another --out."
        )


def open_run(run: Run, config: TrainConfig, fingerprint: str) -> dict[str, Any] | Checkpoint | None:
    """The result of a finished run, or else the checkpoint to carry on from, if any. A refusal changes no result."""
    if result := run.read_result():
        _require_same(run, result, config, fingerprint)
        if run.model.exists():
            with writing(run.result):
                run.result.touch()  # It is the newest run again, for `dgscale export`.
            return result
    if checkpoint := load_checkpoint(run.checkpoints):
        _require_same(run, checkpoint.notes, config, fingerprint)
    with writing(run.path):
        for scratch in [*run.path.glob(f".*{PARTIAL}"), *run.checkpoints.glob(f".*{PARTIAL}")]:
            scratch.unlink()
        if checkpoint is None:
            run.model.unlink(missing_ok=True)  # From an attempt that never reached a checkpoint.
    write_atomic(run.config, config.to_yaml())
    _rewind(run.metrics, checkpoint.step if checkpoint else 0)
    _rewind(run.validation, checkpoint.notes["progress"]["validated_step"] if checkpoint else 0)
    return checkpoint


def _rewind(log: Path, step: int) -> None:
    """Drop the lines after `step`, which will be written again, and a line that a kill cut short."""
    kept = []
    for line in log.read_bytes().splitlines() if log.exists() else []:
        try:
            if json.loads(line)["step"] <= step:
                kept.append(line + b"\n")
        except ValueError:
            continue
    write_atomic(log, b"".join(kept))


def append(log: Path, row: Mapping[str, Any]) -> None:
    with writing(log), log.open("a") as file:
        file.write(json.dumps(row) + "\n")
