"""A training run's settings, and how defaults, a preset, a file and flags add up to them."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import yaml

from dgscale.errors import DgscaleError, check_version, summary, unknown
from dgscale.flags import check_fields, convert, flag, option

CONFIG_VERSION = 1
PRESETS = Path(__file__).with_name("presets")
_DEEPSPEED_ONLY = ("zero_stage", "offload_optimizer", "deepspeed_config")

Augment = Literal["crop-flip", "dassl", "domainbed", "none"]
BatchNormMode = Literal["sync", "local", "frozen"]
Precision = Literal["auto", "fp32", "bf16", "fp16", "fp64"]


@dataclass(frozen=True)
class TrainConfig:
    """Every setting of a run. A field marked `free` leaves the result alone, so it may change on resuming."""

    data: str | None = option(
        None,
        "A folder (DOMAIN/CLASS/image, split lists or Parquet), a CSV file or a pack. Default: the synthetic demo set.",
        section="data",
        metavar="PATH",
        free=True,  # The run holds a fingerprint of the images instead, so the folder may move.
    )
    target: tuple[str, ...] = option((), "Domains held out, and scored once training is over.")
    sources: tuple[str, ...] = option((), "Domains to train on. Default: all but the targets.")
    protocol: Literal["official", "domainbed"] = option(
        "official", "official uses a data set's own splits; domainbed ignores them, and scores 80 in 100 target images."
    )
    val_fraction: float = option(0.2, "Share that validates, where no official split does.", at_least=0, below=1)
    val_limit: int | None = option(None, "Validate on at most this many images of each source.", at_least=1)
    image_size: int = option(224, "Side of the square input, in pixels.", at_least=16, at_most=2048)
    augment: Augment = option("domainbed", "Augmentation recipe.")
    flip: bool = option(True, "Let the recipe mirror images. Turn it off for digits and text.")
    sampler: Literal["balanced", "pooled", "class-aware"] = option(
        "balanced", "Equal shares by domain; all domains as one; or a few classes, each from several domains."
    )
    per_class: int = option(4, "Images of each class that the class-aware sampler picks.", at_least=2)
    workers: int | None = option(None, "Loader processes a rank. Default: by its cores.", at_least=0, free=True)

    method: str = option(
        "fsdcl",
        "erm, mixstyle, fsdcl or safs. Set its options with --method.NAME VALUE; --method.help lists them.",
        section="model",
        metavar="NAME",
    )
    method_options: Mapping[str, Any] = field(default_factory=dict)
    backbone: str = option("resnet18.a1_in1k", "A timm model name.", metavar="NAME")
    weights: str | None = option(
        None, "Starting weights: a file, or none for random ones. Default: from the Hub.", metavar="FILE|none"
    )
    dropout: float = option(0.0, "Dropout before the classifier.", at_least=0, below=1)
    batchnorm: BatchNormMode = option("sync", "Statistics over all ranks, over each rank alone, or as pretrained.")

    batch_size: int = option(64, "Images a step, over all ranks together.", section="optimisation", at_least=2)
    accumulate: int = option(1, "Run each batch in this many parts. Batch statistics then span a part.", at_least=1)
    steps: int | None = option(None, "Length in steps. Default: 30 epochs, within 300 to 15000 steps.", at_least=1)
    epochs: float | None = option(None, "Length in passes over the training images.", above=0)
    optimizer: Literal["sgd", "adam", "adamw"] = option("adamw", "The optimizer.")
    lr: float | None = option(None, "Peak learning rate. Default: by optimizer and starting weights.", at_least=0)
    momentum: float = option(0.9, "SGD's momentum, or Adam's first beta.", at_least=0, below=1)
    weight_decay: float | None = option(None, "Default: 0.05 for adamw, 5e-4 for sgd, 0 for adam.", at_least=0)
    schedule: Literal["cosine", "constant", "step"] = option("cosine", "step divides the rate by 10 half way.")
    warmup_steps: int | None = option(None, "Steps of linear warm-up. Default: 5 in 100.", at_least=0)
    clip_grad: float = option(0.0, "Largest gradient norm; 0 for no limit.", at_least=0)
    seed: int = option(0, "Decides the split, new weights, batches, augmentation and styles.", at_least=0, below=2**63)

    precision: Precision = option("auto", "auto is bf16 or fp16 on a GPU and fp32 on a CPU.", section="speed")
    tf32: bool = option(True, "Let a GPU use TF32 when training in fp32.")
    compile: bool = option(False, "Compile the method with torch.compile.", free=True)
    grad_checkpointing: bool = option(False, "Recompute the backbone's activations to save memory.", free=True)

    engine: Literal["ddp", "deepspeed"] = option("ddp", "What spreads the work.", section="ranks", free=True)
    zero_stage: int | None = option(None, "DeepSpeed's ZeRO stage. Default: 2.", at_least=0, at_most=3, free=True)
    offload_optimizer: bool | None = option(None, "Keep DeepSpeed's optimizer in host memory.", free=True)
    deepspeed_config: str | None = option(None, "A JSON file of DeepSpeed's own settings.", metavar="FILE", free=True)
    timeout: float = option(600.0, "Seconds that a rank waits for a silent one before it fails.", above=0, free=True)

    out: str | None = option(
        None, "The run's folder. Default: under runs/, named by the settings.", section="run", metavar="RUN", free=True
    )
    select: Literal["source-val", "last"] = option("source-val", "Which weights the run keeps.")
    eval_every: int | None = option(None, "Steps between validations. Default: a tenth of the run.", at_least=1)
    checkpoint_every: int | None = option(
        None, "Steps between checkpoints. Default: as --eval-every, 500 at most.", at_least=1, free=True
    )
    keep_checkpoints: int = option(2, "How many of the newest checkpoints stay.", at_least=1, free=True)
    log_every: int = option(20, "Steps between logged lines.", at_least=1, free=True)

    def __post_init__(self) -> None:
        check_fields(self)
        if self.steps is not None and self.epochs is not None:
            raise DgscaleError("--steps and --epochs both set the length of the run. Give one of them.")
        if given := [name for name in _DEEPSPEED_ONLY if self.engine == "ddp" and getattr(self, name) is not None]:
            raise DgscaleError(f"{flag(given[0])} needs --engine deepspeed.")

    def binding(self) -> dict[str, Any]:
        """The settings that decide the result, flat and as JSON holds them."""
        values = {f.name: getattr(self, f.name) for f in dataclasses.fields(self) if not f.metadata.get("free")}
        values |= {f"method.{name}": value for name, value in values.pop("method_options").items()}
        return {name: list(value) if isinstance(value, tuple) else value for name, value in values.items()}

    def to_yaml(self) -> str:
        return yaml.safe_dump(
            {"version": CONFIG_VERSION, **dataclasses.asdict(self)}, sort_keys=False, allow_unicode=True
        )


def preset_names() -> list[str]:
    return sorted(path.stem for path in PRESETS.glob("*.yaml"))


def read_preset(name: str) -> dict[str, Any]:
    if name not in preset_names():
        raise unknown("preset", name, preset_names())
    return read_settings(PRESETS / f"{name}.yaml")


class _TextLoader(yaml.BaseLoader):
    """Keeps every scalar as text, so that a domain called `no` or `007` stays itself, and refuses a repeated key."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        mapping: dict[Any, Any] = {}
        for key_node, value_node in node.value:
            key = str(self.construct_object(key_node, deep)).replace("-", "_").lstrip("_")
            if key in mapping:
                raise DgscaleError(f"'{key}' is set a second time on line {key_node.start_mark.line + 1}. Keep one.")
            mapping[key] = self.construct_object(value_node, deep)
        return mapping


def read_settings(path: Path) -> dict[str, Any]:
    """One layer of settings from a YAML file, whose keys are the flags' names."""
    try:
        values = yaml.load(path.read_bytes(), _TextLoader) or {}
        options = values.pop("method_options", None) or {} if isinstance(values, dict) else None
        if not isinstance(options, dict):
            raise DgscaleError("Write one `name: value` a line, as in a run's config.yaml.")
        version = str(values.pop("version", CONFIG_VERSION))
        check_version(int(version) if version.isdecimal() else version, CONFIG_VERSION, "It")
        for key in [key for key in values if key.startswith("method.")]:
            options[key.removeprefix("method.")] = values.pop(key)
        return convert(TrainConfig, values) | {"method_options": options}
    except (OSError, yaml.YAMLError) as error:
        raise DgscaleError(f"Cannot read the config file {path}: {summary(error)}.") from error
    except DgscaleError as error:
        raise DgscaleError(f"In {path}: {error}") from error


def merge(*layers: Mapping[str, Any]) -> TrainConfig:
    """Later layers win. Another method or engine drops the earlier one's options; a length replaces a length."""
    values: dict[str, Any] = {}
    options: dict[str, Any] = {}
    for layer in layers:
        if "method" in values and layer.get("method", values["method"]) != values["method"]:
            options = {}
        if layer.get("steps") is not None or layer.get("epochs") is not None:
            values |= {"steps": None, "epochs": None}
        if layer.get("engine") == "ddp":
            values |= dict.fromkeys(_DEEPSPEED_ONLY)
        values |= layer
        options |= layer.get("method_options", {})
    values |= {name: tuple(value) for name, value in values.items() if isinstance(value, list)}
    values["method_options"] = options
    return TrainConfig(**values)
