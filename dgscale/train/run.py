"""A whole run: check everything, then claim the folder, train, and score the targets."""

import dataclasses
import json
import logging
import platform
from contextlib import ExitStack
from importlib.metadata import version
from pathlib import Path
from typing import Any

import cv2
import torch

from dgscale import __version__
from dgscale.card import ModelCard
from dgscale.config import TrainConfig
from dgscale.console import log
from dgscale.data.augment import Recipe
from dgscale.data.discover import open_data
from dgscale.data.loader import Steps, load_steps
from dgscale.data.pack import PackedImages
from dgscale.data.parquet import ParquetImages
from dgscale.data.sampler import make_sampler
from dgscale.data.splits import Split, split_data
from dgscale.data.synthetic import DEMO_DATA, draw_shapes
from dgscale.engine.base import Engine
from dgscale.engine.checkpoints import Checkpoint
from dgscale.engine.ddp import DDPEngine
from dgscale.engine.deepspeed_config import deepspeed_json, resolve_engine
from dgscale.engine.group import Group, join_group
from dgscale.engine.precision import HALF_TYPES, cuda_math
from dgscale.engine.zero import DeepSpeedEngine
from dgscale.errors import DgscaleError
from dgscale.files import write_atomic
from dgscale.methods import Method, find_method
from dgscale.nn.backbone import Backbone
from dgscale.nn.models import Classifier, create_model
from dgscale.runs import RESULT_VERSION, Run
from dgscale.train import folder
from dgscale.train.defaults import resolve
from dgscale.train.display import open_display
from dgscale.train.evaluate import Evaluator
from dgscale.train.feed import Feeder
from dgscale.train.loop import Loop
from dgscale.train.stopping import listen


def train(config: TrainConfig, group: Group | None = None) -> tuple[Run, dict[str, Any]]:
    """Train to the end, or carry on an unfinished run. Returns the run and its result, on every rank."""
    with ExitStack() as stack:
        group = group or stack.enter_context(join_group(config.timeout))
        if not group.is_main:
            log.setLevel(logging.ERROR)
        config, split, fingerprint = plan(config, group)
        method = group.leaders_first(lambda: build_method(config, len(split.classes), group.size))
        run = Run(Path(config.out or "").expanduser())
        group.on_main(lambda: stack.enter_context(folder.claim(run)))
        found = group.on_main(lambda: folder.open_run(run, config, fingerprint))
        if isinstance(found, dict):
            log.info(f"The run in {run.path} is already finished.")
            return run, found
        _announce(config, split, group, found)
        stack.enter_context(cuda_math(tf32=config.tf32 and config.precision == "fp32", autotune=True))
        try:
            return run, _fit(config, folder.identity(config, fingerprint), run, split, group, method, found)
        except torch.OutOfMemoryError as error:
            raise DgscaleError(
                "The GPU is out of memory. Add ranks, pass --grad-checkpointing or --accumulate 2, "
                "or lower --batch-size."
            ) from error


def plan(config: TrainConfig, group: Group) -> tuple[TrainConfig, Split, str]:
    """The resolved settings, the split and the data's fingerprint."""
    options = find_method(config.method).Options.parse(config.method_options)
    config = resolve_engine(config)
    if config.data is None:
        log.info(f"No --data given, so this trains on the built-in demo set: synthetic shapes, in {DEMO_DATA}.")
    catalog = open_data(draw_shapes() if config.data is None else config.data)
    split = split_data(
        catalog, config.sources, config.target, config.val_fraction, config.seed, config.protocol, config.val_limit
    )
    fingerprints = group.gather(split.fingerprint() if group.local_rank == 0 else None)
    if len(set(fingerprints) - {None}) > 1:
        raise DgscaleError(f"The nodes see different images in {config.data}. Copy the same data to each.")
    fingerprint = str(fingerprints[0])
    config = resolve(config, options, split, fingerprint, group)
    if config.engine == "deepspeed":
        deepspeed_json(config, group.size)  # A contradiction is refused before anything is written.
    return config, split, fingerprint


def build_method(config: TrainConfig, classes: int, ranks: int = 1) -> Method:
    """The same weights on every rank. The order matters: convert BatchNorm, probe, hook, and only then compile."""
    torch.manual_seed(config.seed)
    model = create_model(config.backbone, classes, config.image_size, config.weights)
    backbone = Backbone(model, config.image_size, config.batchnorm, ranks)
    kind = find_method(config.method)
    method = kind(backbone, kind.Options.parse(config.method_options), config.dropout)
    if config.grad_checkpointing:
        backbone.enable_checkpointing()
    if config.compile:
        method.compile(dynamic=False)
    return method


def build_steps(config: TrainConfig, split: Split, group: Group, edges: bool) -> Steps:
    sampler = make_sampler(config.sampler, split, config.batch_size, config.seed, config.per_class)
    recipe = Recipe(config.augment, config.image_size, config.flip)
    return Steps(split, sampler, recipe, config.seed, edges, group.rank, group.size, config.accumulate)


def build_engine(method: Method, config: TrainConfig, group: Group) -> Engine:
    return (DeepSpeedEngine if config.engine == "deepspeed" else DDPEngine)(method, config, group)


def _announce(config: TrainConfig, split: Split, group: Group, checkpoint: Checkpoint | None) -> None:
    engine = "" if config.engine == "ddp" else f"under ZeRO-{config.zero_stage} "
    log.info(
        f"Training {config.method} with {config.backbone} at {config.image_size} px, {config.steps} steps of "
        f"{config.batch_size} images, on {group.size} {group.device.type} rank{'s' * (group.size > 1)} "
        f"{engine}in {config.precision}, into {config.out}."
    )
    held_out = f"Held out: {', '.join(split.targets)} ({len(split.target)} images)" if split.targets else "No target"
    log.info(
        f"Sources: {', '.join(split.sources)} ({len(split.classes)} classes, {len(split.train)} training and "
        f"{len(split.val)} validation images). {held_out}."
    )
    store = split.catalog.store
    if isinstance(store, ParquetImages):
        log.info("Parquet reads a whole row group for each image. `dgscale data pack` makes a copy that loads faster.")
    if isinstance(store, PackedImages) and store.manifest.short_side < config.image_size:
        log.warning(f"The pack's images were capped at {store.manifest.short_side} px, and will be enlarged.")
    if checkpoint:
        log.info(f"Resuming from step {checkpoint.step}.")


def _fit(
    config: TrainConfig,
    identity: dict[str, Any],
    run: Run,
    split: Split,
    group: Group,
    method: Method,
    checkpoint: Checkpoint | None,
) -> dict[str, Any]:
    assert config.steps is not None and config.workers is not None
    data, timm_config = build_steps(config, split, group, method.needs_edges), method.backbone.model.pretrained_cfg
    mean, std = tuple(timm_config["mean"]), tuple(timm_config["std"])
    card = ModelCard(config.backbone, split.classes, data.recipe.size, data.recipe.squeeze_to, mean, std)
    done = checkpoint.step if checkpoint else 0
    # On resuming, the checkpoint's own step comes first: the engine needs a batch to throw away.
    steps = range(max(done, 1), config.steps + 1)
    with (
        listen(group) as stop,
        load_steps(data, steps, config.workers, pinned=group.device.type == "cuda") as loader,
        open_display(group.is_main, done, config.steps) as display,
    ):
        engine, feed = build_engine(method, config, group), Feeder(method, config.seed, group.device)
        evaluator = Evaluator(Classifier(card), split.catalog, group, config.batch_size // config.accumulate)
        loop = Loop(config, identity, run, split, group, engine, feed, evaluator, display, stop)
        if checkpoint:
            loop.resume(checkpoint, next(loader))
        loop.train(loader)
        return _finish(loop)


def _finish(loop: Loop) -> dict[str, Any]:
    """Selection is over, and only now is a target image opened. Reported figures are measured in fp32, as served."""
    config, split, progress = loop.config, loop.split, loop.progress
    loop.save_selected()
    accuracy = progress.selected_accuracy
    if config.precision in HALF_TYPES:
        accuracy = loop.score("validating", loop.selected, split.val).mean_accuracy
    target = loop.score("scoring the target", loop.selected, split.target)
    result = {
        "version": RESULT_VERSION,
        "classes": list(split.classes),
        "selection": config.select,
        "selected_step": progress.selected_step,
        "source_val_accuracy": accuracy,
        **{f"target_{name}": figures for name, figures in dataclasses.asdict(target).items()},
        "train_images": len(split.train),
        "source_val_images": len(split.val),
        "unreadable_train_images": progress.unreadable,
        "skipped_steps": progress.skipped_steps,
        **loop.identity,
        "versions": {
            "dgscale": __version__,
            "python": platform.python_version(),
            "opencv": cv2.__version__,
            **{name: version(name) for name in ("torch", "timm", "numpy")},
        },
    }
    loop.group.on_main(lambda: write_atomic(loop.run.result, json.dumps(result, indent=2) + "\n"))
    return result
