import json
import shutil
from pathlib import Path

import cv2
import numpy as np
import pytest
from PIL import Image

from tests.data.layouts import picture, write


def test_a_clean_set_has_counts_and_no_warning(shapes, dgscale):
    report = json.loads(dgscale("data", "inspect", shapes, "--format", "json").out)
    assert report["classes"] == ["circle", "cross", "square", "star", "triangle"] and report["warnings"] == []
    assert report["domains"] == dict.fromkeys(["flat", "neon", "painted", "sketch"], 25)
    lines = [line.split() for line in dgscale("data", "inspect", shapes).out.splitlines()]
    assert lines[1] == ["circle", "5", "5", "5", "5", "20"] and lines[-1] == ["all", "25", "25", "25", "25", "100"]


def copy_as_bitmap(source, copy):
    cv2.imwrite(copy, cv2.imread(source))


@pytest.mark.parametrize(
    ("spoil", "phrases"),
    [
        (lambda: shutil.rmtree("data/neon/star"), ["'neon' lacks classes: star"]),
        (lambda: Path("data/neon/star").rename("data/neon/stars"), ["'star' and 'stars' may differ only in spelling"]),
        (lambda: Path("data/neon/triangle").rename("data/neon/Tri-ángle"), ["differ only in spelling"]),
        (lambda: write("data/web/cat/0.png", picture(0)), ["'flat' and 'web' have no class in common"]),
        (lambda: Path("data/web").mkdir(), ["'web' has no images"]),
        (lambda: shutil.copy("data/flat/star/000.png", "data/flat/cross/x.png"), ["two labels", "x.png (cross)"]),
        (lambda: copy_as_bitmap("data/flat/star/000.png", "data/neon/star/x.bmp"), ["two domains", "x.bmp (neon)"]),
        (
            lambda: write("data/flat/star/000.png", b""),
            ["1 files cannot be read: flat/star/000.png (the file is empty)"],
        ),
    ],
)
def test_each_fault_is_named(spoil, phrases, shapes, dgscale):
    shutil.copytree(shapes, "data")
    spoil()
    warnings = json.loads(dgscale("data", "inspect", "data", "--format", "json").out)["warnings"]
    assert any(all(phrase in warning for phrase in phrases) for warning in warnings), warnings


def test_leaks_between_splits_and_a_benchmarks_count(dgscale):
    for number, domain in enumerate(["amazon", "dslr", "webcam"]):
        for name, image in (("0", number), ("1", 10 + number), ("2", number if domain == "dslr" else 20 + number)):
            write(f"data/{domain}/mug/{name}.png", picture(image))
        write(f"data/{domain}_train.txt", f"{domain}/mug/0.png 0\n{domain}/mug/1.png 0")
        write(
            f"data/{domain}_test.txt",
            f"{domain}/mug/2.png 0" + (f"\n{domain}/mug/1.png 0" if domain == "webcam" else ""),
        )
    leak, count, identical = json.loads(dgscale("data", "inspect", "data", "--format", "json").out)["warnings"]
    assert leak.startswith("1 training images of 'webcam' are listed in another split")
    assert count.startswith("Office-31 has 4,110 images in 31 classes") and "9 images in 1 classes" in count
    assert "in two splits: dslr/mug/0.png (train) and dslr/mug/2.png (test)" in identical


def test_real_lists_raise_only_the_known_warnings(real_data, dgscale):
    pacs = json.loads(dgscale("data", "inspect", real_data / "pacs", "--quick", "--format", "json").out)
    assert pacs["warnings"] == [] and pacs["splits"]["val"]["sketch"] == 398


def test_the_sheet_shows_views_and_edges(shapes, dgscale):
    assert dgscale("data", "inspect", shapes, "--quick", "--sheet", "sheet.png", "--image-size", "128").status == 0
    sheet = np.asarray(Image.open("sheet.png"))
    scored, augmented, edges = (sheet[44 + 132 * line :][:128, 84:212] for line in range(3))
    assert set(np.unique(edges)) == {0, 255} and scored.std() > 5 and not np.array_equal(scored, augmented)
    dgscale("data", "inspect", shapes, "--sheet", "sheet.txt").refused(".png")
