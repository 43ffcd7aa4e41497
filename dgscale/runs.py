"""The files of a run's folder."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from dgscale.errors import DgscaleError, check_version, suggest, summary

RUNS = Path("runs")
RESULT_VERSION = 1


@dataclass(frozen=True)
class Run:
    path: Path

    @property
    def config(self) -> Path:
        return self.path / "config.yaml"

    @property
    def metrics(self) -> Path:
        return self.path / "metrics.jsonl"

    @property
    def validation(self) -> Path:
        return self.path / "validation.jsonl"

    @property
    def result(self) -> Path:
        return self.path / "result.json"

    @property
    def model(self) -> Path:
        return self.path / "model.safetensors"

    @property
    def checkpoints(self) -> Path:
        return self.path / "checkpoints"

    def read_result(self) -> dict[str, Any] | None:
        """The result of a finished run; None for any other."""
        if not self.result.exists():
            return None
        try:
            result: dict[str, Any] = json.loads(self.result.read_bytes())
            check_version(result["version"], RESULT_VERSION, self.result)
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise DgscaleError(
                f"Cannot read {self.result}: {summary(error)}. Delete it, and the training command will write it again."
            ) from error
        return result


def find_run(path: str | Path | None = None) -> Run:
    """The run at `path`, or the newest one under `runs/`. Either must have weights."""
    known = [Run(config.parent) for config in RUNS.glob("*/config.yaml")]
    if path is not None:
        run = Run(Path(path))
        if not (run.model.exists() or run.config.exists()):
            raise DgscaleError(f"{path} is not a run's folder.{suggest(str(path), (str(r.path) for r in known))}")
    elif known:
        run = max(known, key=lambda r: max(file.stat().st_mtime_ns for file in (r.config, r.result) if file.exists()))
    else:
        raise DgscaleError(f"There is no run under {RUNS}/. Train one with `dgscale train`, or name a run's folder.")
    if not run.model.exists():
        raise DgscaleError(f"The run {run.path} has saved no weights yet. Let it train further, or name another run.")
    return run
