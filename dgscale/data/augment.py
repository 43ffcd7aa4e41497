"""The augmentation recipes and the edge targets, on uint8 RGB with OpenCV."""

import math
from dataclasses import dataclass

import cv2
import numpy as np

from dgscale.images import Pixels, squeeze

_LUMA = np.array([0.299, 0.587, 0.114], np.float32)
_LEVELS = np.arange(256, dtype=np.float32)
_JITTER = 0.3


@dataclass(frozen=True)
class Recipe:
    name: str
    size: int
    flip: bool = True

    @property
    def squeeze_to(self) -> int:
        """The side that evaluation squeezes to before its centre crop: 256 for 224 under `crop-flip`."""
        return self.size + 2 * (self.size // 14) if self.name == "crop-flip" else self.size

    def frame(self, image: Pixels, rng: np.random.Generator) -> Pixels:
        """The geometric half: crop, resize and flip to `[size, size, 3]`. Edges are taken from this."""
        side = self.squeeze_to
        if self.name == "domainbed":
            image = _area_crop(image, rng)
        elif self.name == "dassl" and rng.random() < 0.5:
            side = round(1.125 * self.size)
        top, left = rng.integers(side - self.size + 1, size=2) if side > self.size else (0, 0)
        image = squeeze(image, side)[top : top + self.size, left : left + self.size]
        return np.asarray(cv2.flip(image, 1)) if self.flip and self.name != "none" and rng.random() < 0.5 else image

    def recolour(self, image: Pixels, rng: np.random.Generator) -> Pixels:
        """The photometric half: DomainBed's jitter on four axes, in a random order, then grey one time in ten."""
        if self.name != "domainbed":
            return image
        for axis, amount in zip(rng.permutation(4), rng.uniform(-_JITTER, _JITTER, 4).tolist(), strict=True):
            image = (brighten, add_contrast, saturate, shift_hue)[axis](image, amount)
        if rng.random() < 0.1:
            return np.asarray(cv2.cvtColor(cv2.cvtColor(image, cv2.COLOR_RGB2GRAY), cv2.COLOR_GRAY2RGB))
        return image


def _area_crop(image: Pixels, rng: np.random.Generator) -> Pixels:
    """0.7 to 1 of the area at a ratio of 3:4 to 4:3. After ten misses, the largest central crop within those ratios."""
    height, width = image.shape[:2]
    for _ in range(10):
        area, ratio = height * width * rng.uniform(0.7, 1), (4 / 3) ** rng.uniform(-1, 1)
        rows, columns = round(math.sqrt(area / ratio)), round(math.sqrt(area * ratio))
        if 0 < rows <= height and 0 < columns <= width:
            top, left = rng.integers(height - rows + 1), rng.integers(width - columns + 1)
            break
    else:
        rows, columns = min(height, round(width * 4 / 3)), min(width, round(height * 4 / 3))
        top, left = (height - rows) // 2, (width - columns) // 2
    return image[top : top + rows, left : left + columns]


def brighten(image: Pixels, amount: float) -> Pixels:
    return np.asarray(cv2.convertScaleAbs(image, alpha=1 + amount))


def add_contrast(image: Pixels, amount: float) -> Pixels:
    grey = float(_LUMA @ np.array(cv2.mean(image))[:3])
    return np.asarray(cv2.addWeighted(image, 1 + amount, image, 0, -amount * grey))


def saturate(image: Pixels, amount: float) -> Pixels:
    return np.asarray(cv2.transform(image, (1 + amount) * np.eye(3, dtype=np.float32) - amount * _LUMA))


def shift_hue(image: Pixels, turns: float) -> Pixels:
    hsv = cv2.cvtColor(image, cv2.COLOR_RGB2HSV)
    table = ((_LEVELS + round(180 * turns)) % 180).astype(np.uint8)  # OpenCV's hue has 180 steps.
    cv2.insertChannel(cv2.LUT(cv2.extractChannel(hsv, 0), table), hsv, 0)
    return np.asarray(cv2.cvtColor(hsv, cv2.COLOR_HSV2RGB))


def canny_edges(image: Pixels) -> Pixels:
    """SAFS's target, `[H, W]` of 0 and 1: grey, a 3 x 3 Gaussian blur, then Canny at 110 and 180."""
    blurred = cv2.GaussianBlur(cv2.cvtColor(image, cv2.COLOR_RGB2GRAY), (3, 3), 0)
    return (cv2.Canny(blurred, 110, 180) > 0).view(np.uint8)
