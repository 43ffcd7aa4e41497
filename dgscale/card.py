"""What a trained model expects and answers. It travels from the run into the ONNX file."""

import json
from dataclasses import dataclass

from dgscale import images
from dgscale.errors import DgscaleError, check_version

CARD_VERSION = 1
CARD_KEY = "dgscale"


@dataclass(frozen=True)
class ModelCard:
    backbone: str
    classes: tuple[str, ...]
    size: int
    squeeze_to: int
    mean: tuple[float, ...]
    std: tuple[float, ...]

    def view(self, data: bytes) -> images.Pixels:
        """An image file's bytes as the model's input, `[size, size, 3]`."""
        return images.evaluation_view(images.decode(data), self.size, self.squeeze_to)

    def to_json(self) -> str:
        resize = {"squeeze_to": self.squeeze_to, "center_crop": self.size, "area_above": images.AREA_ABOVE}
        return json.dumps(
            {
                "version": CARD_VERSION,
                "backbone": self.backbone,
                "classes": self.classes,
                "size": self.size,
                "resize": resize,
                "mean": self.mean,
                "std": self.std,
            }
        )

    @classmethod
    def from_json(cls, text: str | None, source: object) -> "ModelCard":
        """`source` names the file that held `text`, for messages."""
        try:
            card = json.loads(text or "")
            check_version(card["version"], CARD_VERSION, source)
            return cls(
                backbone=card["backbone"],
                classes=tuple(card["classes"]),
                size=card["size"],
                squeeze_to=card["resize"]["squeeze_to"],
                mean=tuple(card["mean"]),
                std=tuple(card["std"]),
            )
        except (ValueError, KeyError, TypeError) as error:
            raise DgscaleError(
                f"{source} holds no dgscale model card, so its classes and input size are unknown. "
                "Give a model that dgscale trained and exported."
            ) from error
