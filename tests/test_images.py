import io

import cv2
import numpy as np
import pytest
from PIL import Image, ImageOps

from dgscale.images import UnreadableImage, decode, evaluation_view, squeeze, walk_images


def encoded(image, kind="PNG", **options):
    image.save(buffer := io.BytesIO(), kind, **options)
    return buffer.getvalue()


def gap(first, second):
    assert first.shape == second.shape
    return np.abs(first.astype(float) - second).mean()


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "BMP", "TIFF", "GIF"])
def test_channels_are_rgb(kind):
    image = decode(encoded(Image.new("RGB", (8, 6), (200, 100, 0)), kind))
    assert image.shape == (6, 8, 3) and gap(image[0, 0], np.array([200, 100, 0])) < 3


@pytest.mark.parametrize(
    ("kind", "mode"), [("JPEG", "RGB"), ("PNG", "RGB"), ("PNG", "RGBA"), ("WEBP", "RGB"), ("TIFF", "RGB")]
)
def test_exif_rotation_is_applied(kind, mode):
    image, exif = Image.new(mode, (40, 20), "white"), Image.Exif()
    image.paste("black", (0, 0, 20, 20))
    exif[0x0112] = 6  # Turn clockwise: the black left half goes to the top.
    upright = decode(encoded(image, kind, exif=exif))
    assert upright.shape == (40, 20, 3) and upright[5].max() < 20 and upright[35].min() > 235


def test_a_drawing_on_a_clear_ground_lands_on_white():
    pixels = np.array([[[0, 0, 0, 0], [0, 0, 0, 255], [0, 0, 0, 128]]], np.uint8)
    assert decode(encoded(Image.fromarray(pixels)))[0, :, 0].tolist() == [255, 0, 127]


def test_sixteen_bits_are_scaled():
    image = Image.fromarray(np.array([[0, 0x8080, 0xFFFF]], np.uint16))
    assert decode(encoded(image))[0, :, 1].tolist() == [0, 128, 255]
    assert decode(encoded(image, transparency=0))[0, :, 1].tolist() == [255, 128, 255]


def test_every_sample_encoding_matches_pillow_on_white(real_data):
    files = list(walk_images(str(real_data / "images")))
    assert len(files) > 80
    for file in files:
        with Image.open(file) as image, open(file, "rb") as raw:  # noqa: PTH123
            ours = decode(raw.read())
            if not image.mode.startswith("I"):  # Pillow's conversion is wrong for these.
                rgba = np.asarray(ImageOps.exif_transpose(image).convert("RGBA"), float)
                assert gap(ours, 255 + (rgba[..., :3] - 255) * rgba[..., 3:] / 255) < 1.5, file


NOISE = Image.fromarray(np.random.default_rng(0).integers(256, size=(64, 64, 4), dtype=np.uint8))


@pytest.mark.parametrize(
    ("data", "reason"),
    [
        (b"", "empty"),
        (b"<html>", "not an image"),
        (encoded(NOISE.convert("RGB"), "JPEG")[:1500], "cut short"),
        (encoded(NOISE)[:5000], "cut short"),
        (b"P5 30000 20000 255 ", "limit of 500 megapixels"),
        (b"P5 90000 90000 255 ", "limit of 500 megapixels"),
    ],
    ids=["empty", "html", "half-jpeg", "half-png", "large", "huge"],
)
def test_a_bad_file_gives_its_reason(data, reason):
    with pytest.raises(UnreadableImage, match=reason):
        decode(data)


@pytest.mark.parametrize("shape", [(900, 900), (900, 20), (20, 900)])
def test_shrinking_does_not_alias(shape):
    stripes = (np.indices(shape)[int(shape[1] > shape[0])] % 2 * 255).astype(np.uint8)
    assert np.abs(squeeze(cv2.cvtColor(stripes, cv2.COLOR_GRAY2RGB), 32) - 127.5).max() < 8


def test_the_evaluation_view_is_the_centre():
    image = np.random.default_rng(0).integers(256, size=(72, 72, 3), dtype=np.uint8)
    assert np.array_equal(evaluation_view(image, 64, 72), image[4:68, 4:68])
