"""The JSON that DeepSpeed gets: dgscale's flags, with the tuning keys of a user's own file."""

import dataclasses
import json
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from dgscale.config import TrainConfig
from dgscale.errors import DgscaleError, summary
from dgscale.flags import convert

_OURS = {
    "optimizer": "--optimizer, --lr and --weight-decay",
    "scheduler": "--schedule and --warmup-steps",
    "amp": "--precision",
}
_PRECISION_SECTIONS = ("bf16", "bfloat16", "fp16", "torch_autocast")


def _without_auto(section: Any) -> Any:
    """Files written for Hugging Face's trainer say "auto" for what the flags should decide."""
    if not isinstance(section, dict):
        return section
    return {key: _without_auto(value) for key, value in section.items() if value != "auto"}


def _read(config: TrainConfig) -> dict[str, Any]:
    if config.deepspeed_config is None:
        return {}
    try:
        user = _without_auto(json.loads(Path(config.deepspeed_config).expanduser().read_bytes()))
    except (OSError, ValueError) as error:
        raise DgscaleError(f"Cannot read --deepspeed-config {config.deepspeed_config}: {summary(error)}.") from error
    sections = ("zero_optimization", *_PRECISION_SECTIONS)
    if not isinstance(user, dict) or not all(isinstance(user.get(name, {}), dict) for name in sections):
        raise DgscaleError(f"{config.deepspeed_config} must be a JSON object, and so must each of its sections.")
    if not isinstance(user.get("zero_optimization", {}).get("offload_optimizer") or {}, dict):
        raise DgscaleError(f'In {config.deepspeed_config}, write offload_optimizer as {{"device": "cpu"}}.')
    return user


def _offloads(user: dict[str, Any]) -> bool:
    return (user.get("zero_optimization", {}).get("offload_optimizer") or {}).get("device", "none") != "none"


def _precisions(user: dict[str, Any]) -> dict[str, bool]:
    """The half types that the file turns on or off."""
    cast = user.get("torch_autocast", {})
    sections = {name: user.get(name, {}) for name in ("bf16", "bfloat16", "fp16")}
    if cast.get("enabled"):
        sections = {"bf16" if "bf" in str(cast.get("dtype")) else "fp16": cast}
    return {name.replace("bfloat16", "bf16"): each["enabled"] for name, each in sections.items() if "enabled" in each}


def resolve_engine(config: TrainConfig) -> TrainConfig:
    """Let a user's file decide the stage, offload and precision where the flags left them open."""
    if config.engine != "deepspeed":
        return config
    if find_spec("deepspeed") is None:
        raise DgscaleError(
            "--engine deepspeed needs the deepspeed extra. In dgscale's checkout: pip install '.[deepspeed]'"
        )
    user = _read(config)
    stage = user.get("zero_optimization", {}).get("stage", 2) if config.zero_stage is None else config.zero_stage
    stage = convert(TrainConfig, {"zero_stage": json.dumps(stage)})["zero_stage"]
    offload = _offloads(user) if config.offload_optimizer is None else config.offload_optimizer
    precision: Any = config.precision
    if precision == "auto":
        precision = next((name for name, enabled in _precisions(user).items() if enabled), "auto")
    if precision == "fp64":
        raise DgscaleError("DeepSpeed has no float64. Use --engine ddp with --precision fp64.")
    if offload and stage == 0:
        raise DgscaleError("--offload-optimizer needs --zero-stage 1, 2 or 3.")
    if config.compile and stage == 3:
        raise DgscaleError("ZeRO-3 gathers weights in hooks that --compile cannot trace. Use a lower --zero-stage.")
    return dataclasses.replace(config, zero_stage=stage, offload_optimizer=offload, precision=precision)


def deepspeed_json(config: TrainConfig, ranks: int) -> dict[str, Any]:
    """`config` is resolved. A key that contradicts it is refused by name."""
    user, path = _read(config), config.deepspeed_config
    zero = user.get("zero_optimization", {})
    for section, flags in _OURS.items():
        if section in user:
            raise DgscaleError(f"{path} has the section '{section}', which dgscale sets from {flags}. Remove it.")
    claims = [
        ("train_batch_size", user, config.batch_size, f"--batch-size {config.batch_size}"),
        (
            "train_micro_batch_size_per_gpu",
            user,
            config.batch_size / config.accumulate / ranks,
            f"--batch-size {config.batch_size} with --accumulate {config.accumulate} on {ranks} ranks",
        ),
        ("gradient_accumulation_steps", user, config.accumulate, f"--accumulate {config.accumulate}"),
        ("gradient_clipping", user, config.clip_grad, f"--clip-grad {config.clip_grad}"),
        ("stage", zero, config.zero_stage, f"--zero-stage {config.zero_stage}"),
    ]
    clashes = [(f"{key} to {given[key]}", why) for key, given, ours, why in claims if given.get(key, ours) != ours]
    for name, enabled in _precisions(user).items():
        if enabled != (name == config.precision):
            clashes.append((f"{name} {'on' if enabled else 'off'}", f"--precision {config.precision}"))
    if "offload_optimizer" in zero and _offloads(user) != config.offload_optimizer:
        clashes.append(("offload_optimizer", f"--offload-optimizer {str(config.offload_optimizer).lower()}"))
    if clashes:
        raise DgscaleError(
            f"{path} sets {'; '.join(f'{said}, which contradicts {why}' for said, why in clashes)}. "
            'Change the flag, or remove the key or set it to "auto".'
        )

    if config.offload_optimizer:
        zero = {"offload_optimizer": {"device": "cpu"}} | zero
    # Mixed precision is ours, by autocast: DeepSpeed's own halves BatchNorm's buffers.
    return {key: value for key, value in user.items() if key not in _PRECISION_SECTIONS} | {
        "zero_optimization": zero | {"stage": config.zero_stage},
        # DeepSpeed wants equal shares, but uses these only to count images. The loss is weighted for the true ones.
        "train_micro_batch_size_per_gpu": 1,
        "train_batch_size": ranks * config.accumulate,
        "gradient_accumulation_steps": config.accumulate,
        "gradient_clipping": config.clip_grad if config.zero_stage else 0,  # At stage 0 we clip. Left out, it is 1.
        "zero_allow_untested_optimizer": True,
        "zero_force_ds_cpu_optimizer": False,
    }
