"""Checkpoint files: one safetensors file a step, written atomically and checked on reading. Nothing is pickled."""

import json
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor

from dgscale.console import log
from dgscale.engine.base import EngineState
from dgscale.errors import DgscaleError, check_version, summary
from dgscale.files import replacing, writing

CHECKPOINT_VERSION = 1


@dataclass(frozen=True)
class Checkpoint:
    """`selected` is the best model so far. `notes` is the loop's own state, as JSON."""

    step: int
    engine: EngineState
    selected: dict[str, Tensor]
    notes: dict[str, Any]


def _checksum(header: str, tensors: dict[str, Tensor]) -> str:
    value = zlib.crc32(header.encode())
    for name, tensor in sorted(tensors.items()):
        value = zlib.crc32(f"{name}{tensor.dtype}{tuple(tensor.shape)}".encode(), value)
        value = zlib.crc32(tensor.reshape(-1).view(torch.uint8).numpy().data, value)
    return f"{value:08x}"


def _files(folder: Path) -> list[Path]:
    return sorted(folder.glob("step-*.safetensors"))


def save_checkpoint(folder: Path, checkpoint: Checkpoint, keep: int) -> None:
    """Older files go only once the new one is whole."""
    parts = {"weights": checkpoint.engine.weights, "optimizer": checkpoint.engine.optimizer}
    parts["selected"] = checkpoint.selected
    tensors = {f"{part}/{name}": values for part, named in parts.items() for name, values in named.items()}
    header = json.dumps(
        {
            "version": CHECKPOINT_VERSION,
            "step": checkpoint.step,
            "scaler": checkpoint.engine.scaler,
            "notes": checkpoint.notes,
        }
    )
    with replacing(folder / f"step-{checkpoint.step:09}.safetensors") as scratch:
        scratch.write_bytes(safetensors.torch.save(tensors, {"dgscale": header, "crc32": _checksum(header, tensors)}))
    with writing(folder):
        for path in _files(folder)[:-keep]:
            path.unlink()


def _read(path: Path) -> Checkpoint:
    with safe_open(path, "pt") as file:
        metadata = file.metadata()
        tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
    if metadata["crc32"] != _checksum(metadata["dgscale"], tensors):
        raise ValueError("its checksum does not match")
    header = json.loads(metadata["dgscale"])
    check_version(header["version"], CHECKPOINT_VERSION, path)
    parts: dict[str, dict[str, Tensor]] = {"weights": {}, "optimizer": {}, "selected": {}}
    for key, values in tensors.items():
        part, _, name = key.partition("/")
        parts[part][name] = values
    state = EngineState(parts["weights"], parts["optimizer"], header["scaler"])
    return Checkpoint(header["step"], state, parts["selected"], header["notes"])


def load_checkpoint(folder: Path) -> Checkpoint | None:
    """The newest sound checkpoint. Newer, damaged ones are renamed, so that pruning does not keep them in its place."""
    damaged: list[Path] = []
    for path in reversed(_files(folder)):
        try:
            checkpoint = _read(path)
        except (SafetensorError, ValueError, KeyError, TypeError) as error:
            log.warning(f"The checkpoint {path} is damaged ({summary(error)}). Trying the one before.")
            damaged.append(path)
            continue
        except OSError as error:
            raise DgscaleError(f"Cannot read the checkpoint {path}: {summary(error)}.") from error
        with writing(folder):
            for bad in damaged:
                bad.replace(bad.with_suffix(".damaged"))
        return checkpoint
    if damaged:
        raise DgscaleError(f"Every checkpoint in {folder} is damaged. Restore one, or delete them to start again.")
    return None
