"""Plain timm models: building one, loading its starting weights, and the classifier that a run ships."""

import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import safetensors.torch
import timm
import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor, nn

from dgscale.card import CARD_KEY, ModelCard
from dgscale.console import quiet
from dgscale.errors import DgscaleError, suggest, summary, unknown
from dgscale.files import write_atomic

RANDOM_WEIGHTS = "none"


def pretrained_config(name: str) -> Any:
    """timm's record of a model's published weights; a blank one if it has none."""
    architecture, _, tag = name.partition(".")
    if not timm.is_model(architecture):
        raise DgscaleError(
            f"Unknown backbone '{name}'.{suggest(architecture, timm.list_models())} timm.list_models() has every name."
        )
    tagged = timm.list_pretrained(f"{architecture}.*")
    if tag and name not in tagged:
        raise unknown("backbone", name, tagged or [architecture])
    return timm.get_pretrained_cfg(name) or timm.models.PretrainedCfg()


def create_model(name: str, classes: int, size: int, weights: str | None = RANDOM_WEIGHTS) -> Any:
    """A timm model with a new classifier. `weights` is a file, `none`, or None for the Hub's."""
    config = pretrained_config(name)
    # Position embeddings are resized once, here: resizing them in the forward pass does not export.
    arguments: dict[str, Any] = {"num_classes": classes} | ({"img_size": size} if config.fixed_input_size else {})
    try:
        model = timm.create_model(name, **arguments)
    except (AssertionError, RuntimeError, ValueError, TypeError) as error:
        raise DgscaleError(
            f"{name} cannot be built for --image-size {size}: {summary(error)}. "
            f"Its own size is {config.input_size[-1]}."
        ) from error
    if weights is None:
        try:
            with quiet("timm", "huggingface_hub"):
                return timm.create_model(name, pretrained=True, **arguments)
        except Exception as error:  # The Hub's client raises many kinds, and its HTTP library's too.
            raise DgscaleError(
                f"Cannot get the weights of {name} from the Hugging Face Hub or its cache ({summary(error)}). "
                "Check the connection, or pass --weights FILE, or --weights none to start from random weights."
            ) from error
    if weights != RANDOM_WEIGHTS:
        _load_file(model, name, Path(weights).expanduser())
    return model


def _load_file(model: Any, name: str, path: Path) -> None:
    """timm's loader adapts key names and position embeddings, but forgives any mismatch. We forgive only a head's."""
    if not path.is_file():
        raise DgscaleError(f"--weights {path}: no such file. Give a .safetensors or .pth file, or `none`.")
    unmatched: list[str] = []
    hook = model.register_load_state_dict_post_hook(lambda _, keys: unmatched.extend(keys[0] + keys[1]))
    source = {**model.pretrained_cfg, "source": "", "file": str(path), "custom_load": path.suffix == ".npz"}
    adapt = getattr(sys.modules[type(model).__module__], "checkpoint_filter_fn", None)
    try:
        with quiet("timm"):
            timm.models.load_pretrained(model, source, num_classes=-1, filter_fn=adapt)
    except Exception as error:  # Each file format's reader has exceptions of its own.
        raise DgscaleError(f"--weights {path} does not hold weights for {name}: {summary(error)}.") from error
    finally:
        hook.remove()
    heads = model.pretrained_cfg.get("classifier") or ()
    prefixes = tuple(f"{head}." for head in ([heads] if isinstance(heads, str) else heads))
    if wrong := [key for key in unmatched if not key.startswith(prefixes)]:
        raise DgscaleError(
            f"--weights {path} does not fit {name}: {len(wrong)} tensors are missing or left over, such as {wrong[0]}. "
            "Check --backbone."
        )


class Normalize(nn.Module):
    """uint8 RGB `[N, H, W, 3]` to a normalised `[N, 3, H, W]`, channels-last in memory."""

    mean: Tensor
    std: Tensor

    def __init__(self, mean: Sequence[float], std: Sequence[float]) -> None:
        super().__init__()
        self.register_buffer("mean", 255 * torch.tensor(mean), persistent=False)
        self.register_buffer("std", 255 * torch.tensor(std), persistent=False)

    def forward(self, images: Tensor) -> Tensor:
        pixels = ((images.to(self.mean.dtype) - self.mean) / self.std).permute(0, 3, 1, 2)
        # On a CPU, channels-last gains little and its BatchNorm rounds far worse.
        return pixels if images.is_cuda else pixels.contiguous()


class Classifier(nn.Module):
    """What a run ships, and what its validation and target scores measure: uint8 images to logits."""

    def __init__(self, card: ModelCard, weights: Mapping[str, Tensor] | None = None) -> None:
        super().__init__()
        self.card = card
        self.normalize = Normalize(card.mean, card.std)
        self.model: nn.Module = create_model(card.backbone, len(card.classes), card.size)
        if weights is not None:
            self.model.load_state_dict(weights)
        self.eval().requires_grad_(False)

    def forward(self, images: Tensor) -> Tensor:
        return self.model(self.normalize(images))


def save_model(path: Path, card: ModelCard, weights: Mapping[str, Tensor]) -> None:
    write_atomic(path, safetensors.torch.save(dict(weights), {CARD_KEY: card.to_json()}))


def load_classifier(path: Path) -> Classifier:
    try:
        with safe_open(path, "pt") as file:
            card = ModelCard.from_json((file.metadata() or {}).get(CARD_KEY), path)
        return Classifier(card, safetensors.torch.load_file(path))
    except (OSError, SafetensorError, RuntimeError) as error:
        raise DgscaleError(
            f"Cannot read {path}: {summary(error)}. Delete it, and the training command will write it again."
        ) from error
