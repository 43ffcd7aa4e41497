"""Values for the settings that were left open, from the data, the backbone and the machine."""

import dataclasses
import hashlib
import json
import math
import re
from pathlib import Path

from dgscale.config import TrainConfig
from dgscale.console import log
from dgscale.data.splits import Split
from dgscale.engine.group import Group
from dgscale.engine.precision import resolve_precision
from dgscale.errors import DgscaleError
from dgscale.methods.base import MethodOptions
from dgscale.nn.models import RANDOM_WEIGHTS, pretrained_config
from dgscale.runs import RUNS

_EPOCHS, _FEWEST_STEPS, _MOST_STEPS = 30, 300, 15_000
_WEIGHT_DECAY = {"adamw": 0.05, "adam": 0.0, "sgd": 5e-4}


def _learning_rate(config: TrainConfig) -> float:
    """Random weights and timm's a1 to a3 recipes, whose weights are large, need rates that would ruin any others."""
    tag = pretrained_config(config.backbone).tag or ""
    needs_high_rate = config.weights == RANDOM_WEIGHTS or re.match(r"a[123]h?_", tag)
    if config.optimizer == "sgd":
        return 0.05 if needs_high_rate else 0.004
    return 1e-3 if needs_high_rate else 5e-5


def _steps(config: TrainConfig, images: int) -> int:
    if config.steps is not None:
        return config.steps
    steps = math.ceil((config.epochs or _EPOCHS) * images / config.batch_size)
    return steps if config.epochs else min(max(steps, _FEWEST_STEPS), _MOST_STEPS)


def _folder(config: TrainConfig, fingerprint: str) -> str:
    """The same for the same settings and data, so that the same command resumes."""
    digest = hashlib.sha256(json.dumps([config.binding(), fingerprint], sort_keys=True).encode()).hexdigest()
    words = re.sub(r"[^\w-]+", "_", "-".join([config.method, *config.target]))
    return str(RUNS / f"{words[:60]}-{digest[:8]}")


def resolve(config: TrainConfig, options: MethodOptions, split: Split, fingerprint: str, group: Group) -> TrainConfig:
    """`config` with a value for everything."""
    if config.batch_size < (least := max(group.size, 2) * config.accumulate):
        raise DgscaleError(
            f"--batch-size {config.batch_size} is too small to share among {group.size} ranks with --accumulate "
            f"{config.accumulate}. It counts the images of all ranks together: make it {least} or more."
        )
    if config.batchnorm == "local" and config.batch_size < 2 * group.size * config.accumulate:
        raise DgscaleError("--batchnorm local needs two images a rank. Raise --batch-size, or use --batchnorm sync.")
    if config.select == "source-val" and not len(split.val):
        log.warning("There are no validation images to select by, so the run keeps its last weights.")
    steps = _steps(config, len(split.train))
    eval_every = config.eval_every or math.ceil(steps / 10)
    open_values = {
        "lr": _learning_rate(config),
        "weight_decay": _WEIGHT_DECAY[config.optimizer],
        "warmup_steps": steps // 20,
        "checkpoint_every": min(eval_every, 500),
        # On a CPU the model needs the cores far more than the loader does.
        "workers": min(max(group.cores - 1, 1), 16) if group.device.type == "cuda" else group.cores // 8,
    }
    weights = config.weights
    if weights is not None:
        weights = RANDOM_WEIGHTS if weights.lower() == RANDOM_WEIGHTS else str(Path(weights).expanduser().absolute())
    config = dataclasses.replace(
        config,
        **{name: value for name, value in open_values.items() if getattr(config, name) is None},  # type: ignore[arg-type]
        data=str(split.catalog.origin),
        sources=split.sources,
        target=split.targets,
        method_options={k: list(v) if isinstance(v, tuple) else v for k, v in dataclasses.asdict(options).items()},
        weights=weights,
        steps=steps,
        epochs=None,
        eval_every=eval_every,
        select=config.select if len(split.val) else "last",
        precision=resolve_precision(config.precision, group.device),
    )
    return dataclasses.replace(config, out=config.out or _folder(config, fingerprint))
