"""Decoding and the evaluation resize. Training, evaluation and inference all use this one copy."""

import io
import os
import warnings
from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

from dgscale.errors import DgscaleError, summary

Pixels = NDArray[np.uint8]

SUFFIXES = (".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".bmp", ".gif", ".tif", ".tiff", ".avif", ".ppm", ".pgm")
# Photos that OpenCV cannot decode. They are listed all the same, so that they are reported and not passed over.
_UNDECODABLE = (".heic", ".heif")
_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "GIF", "TIFF", "AVIF", "PPM")
_JUNK = {"__MACOSX", "__pycache__", "@eaDir", "$RECYCLE.BIN", "System Volume Information", "lost+found"}

MAX_PIXELS = 500_000_000
AREA_ABOVE = 1.5  # Bilinear sampling aliases when it shrinks by more than this.

Image.MAX_IMAGE_PIXELS = MAX_PIXELS
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)
cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_SILENT)


class UnreadableImage(DgscaleError):
    """Its message is the reason alone; the caller knows the file."""


def decode(data: bytes) -> Pixels:
    """The picture a person sees, as RGB `[H, W, 3]`: upright, 8 bits, and on white where it is transparent."""
    if not data:
        raise UnreadableImage("the file is empty")
    try:
        with Image.open(io.BytesIO(data), formats=_FORMATS) as header:
            if header.width * header.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            if header.has_transparency_data:
                return _on_white(header)
        image = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_COLOR_RGB)
    except Image.DecompressionBombError:
        raise UnreadableImage(f"it is above the limit of {MAX_PIXELS // 10**6} megapixels") from None
    except Image.UnidentifiedImageError:
        raise UnreadableImage(f"it is not an image in a supported format ({', '.join(_FORMATS)})") from None
    except (OSError, ValueError, SyntaxError, cv2.error):
        image = None
    if image is None:
        raise UnreadableImage("the image is damaged or cut short")
    return np.asarray(image, np.uint8)


def _on_white(image: Image.Image) -> Pixels:
    """OpenCV drops alpha, which turns a black drawing on a clear ground into a black square."""
    image = ImageOps.exif_transpose(image)
    if image.mode.startswith("I"):  # 16-bit grey, which Pillow's conversion clips instead of scaling.
        levels = np.asarray(image)
        grey = np.where(levels == image.info["transparency"], 255, levels >> 8)
        return np.repeat(grey.astype(np.uint8)[..., None], 3, axis=2)
    white = Image.new("RGBA", image.size, "white")
    return np.array(Image.alpha_composite(white, image.convert("RGBA")).convert("RGB"))


def read_file(path: str | Path) -> bytes:
    try:
        return Path(path).read_bytes()
    except OSError as error:
        raise UnreadableImage(summary(error).lower()) from error


def squeeze(image: Pixels, side: int) -> Pixels:
    """Resize to a square: by area along an axis that shrinks more than 1.5 times, and bilinearly otherwise."""
    height, width = image.shape[:2]
    coarse = tuple(side if length > AREA_ABOVE * side else length for length in (width, height))
    if coarse != (width, height):
        image = np.asarray(cv2.resize(image, coarse, interpolation=cv2.INTER_AREA))
    if coarse != (side, side):
        image = np.asarray(cv2.resize(image, (side, side), interpolation=cv2.INTER_LINEAR))
    return image


def evaluation_view(image: Pixels, size: int, squeeze_to: int) -> Pixels:
    """The centre `size` pixels of the image squeezed to `squeeze_to`."""
    margin = (squeeze_to - size) // 2
    return squeeze(image, squeeze_to)[margin : margin + size, margin : margin + size]


def is_junk(name: str) -> bool:
    return name.startswith(".") or name in _JUNK


def looks_like_image(name: str) -> bool:
    return name.lower().endswith(SUFFIXES + _UNDECODABLE)


def walk_images(folder: str, _above: frozenset[str] = frozenset()) -> Iterator[str]:
    """Every image file under `folder`, in name order. Follows links, except one back to a folder above it."""
    real = os.path.realpath(folder)
    if real in _above:
        return
    try:
        with os.scandir(folder) as listing:
            entries = sorted((entry.name, entry.path, entry.is_dir()) for entry in listing if not is_junk(entry.name))
    except OSError as error:
        raise DgscaleError(f"Cannot list the folder {folder}: {summary(error)}.") from error
    for name, path, is_folder in entries:
        if is_folder:
            yield from walk_images(path, _above | {real})
        elif looks_like_image(name):
            yield path
