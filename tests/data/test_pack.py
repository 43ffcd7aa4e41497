import json
import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest

from dgscale.data import packer
from dgscale.data.discover import open_data
from dgscale.images import UnreadableImage, decode, squeeze
from tests.data.layouts import contents, write
from tests.support import snapshot


@pytest.fixture(autouse=True)
def _small_shards(monkeypatch):
    monkeypatch.setattr(packer, "SHARD_ROWS", 30)
    monkeypatch.setattr(packer, "BATCH_ROWS", 7)


def test_images_within_the_cap_keep_their_bytes_and_the_run_its_data(shapes, dgscale, tiny):
    assert "Packed 100 images" in dgscale("data", "pack", shapes, "--out", "pack").out
    pack = open_data("pack")
    assert contents(pack) == contents(open_data(shapes)) and len(list(Path("pack").glob("shard-*"))) == 4
    assert pickle.loads(pickle.dumps(pack.store)).read(99) == pack.store.read(99)
    dgscale("train", *tiny, "--out", "run")
    assert "already finished" in dgscale("train", *tiny, "--data", "pack", "--out", "run").err


def test_large_images_are_capped_upright_and_on_white(real_data, dgscale):
    sources = [real_data / "images" / name for name in ("exif/Landscape_6.jpg", "webp/tux.lossless.webp")]
    for number, source in enumerate(sources):
        write(f"data/{number}/{source.name}", source.read_bytes())
    sizes = []
    for quality in (30, 95):
        dgscale("data", "pack", "data", "--out", quality, "--short-side", "96", "--quality", quality)
        manifest = json.loads(Path(f"{quality}/pack.json").read_text())
        assert (manifest["short_side"], manifest["quality"], manifest["version"]) == (96, quality, 1)
        sizes.append(manifest["files"]["shard-00000.arrow"])
    assert sizes[0] < sizes[1] / 2
    for row, source in enumerate(sources):
        packed, original = decode(open_data("95").store.read(row)), decode(source.read_bytes())
        assert min(packed.shape[:2]) == 96 and packed.shape[1] == round(
            packed.shape[0] * original.shape[1] / original.shape[0]
        )
        assert np.abs(squeeze(packed, 32).astype(int) - squeeze(original, 32)).mean() < 2


def test_an_interrupted_pack_is_refused_then_finished_without_repeating_work(shapes, dgscale, monkeypatch):
    dgscale("data", "pack", shapes, "--out", "whole")
    shrink, calls = packer.shrink, []

    def counted(*arguments):
        calls.append(1)
        if len(calls) == 75:
            raise KeyboardInterrupt
        return shrink(*arguments)

    monkeypatch.setattr(packer, "shrink", counted)
    assert dgscale("data", "pack", shapes, "--out", "pack", "--workers", "1").status == 130
    dgscale("data", "inspect", "pack").refused("unfinished")
    calls.clear()
    assert dgscale("data", "pack", shapes, "--out", "pack", "--workers", "3").status == 0 and len(calls) == 40
    assert {p.name: data for p, data in snapshot("pack").items()} == {
        p.name: data for p, data in snapshot("whole").items()
    }


def test_an_unreadable_image_keeps_its_row(shapes, dgscale):
    write(Path(shutil.copytree(shapes, "data"), "flat/circle/001.png"), b"junk")
    outcome = dgscale("data", "pack", "data", "--out", "pack")
    assert "100 images, 1 of them unreadable" in outcome.out and "flat/circle/001.png" in outcome.err
    with pytest.raises(UnreadableImage, match="not an image"):
        open_data("pack").store.read(1)


@pytest.mark.parametrize(
    ("name", "damage", "phrase"),
    [
        ("shard-00002.arrow", lambda path: write(path, path.read_bytes()[:-100]), "cut short"),
        ("index.arrow", lambda path: write(path, path.read_bytes()[:50]), "cut short"),
        ("shard-00003.arrow", Path.unlink, "missing"),
    ],
)
def test_a_damaged_pack_says_so_and_packing_again_repairs_it(name, damage, phrase, shapes, dgscale, tiny):
    dgscale("data", "pack", shapes, "--out", "pack")
    whole = snapshot("pack")
    damage(Path("pack", name))
    dgscale("train", *tiny, "--data", "pack").refused(name, phrase)
    assert dgscale("data", "pack", shapes, "--out", "pack").status == 0 and snapshot("pack") == whole


def test_packing_overwrites_nothing_else(shapes, dgscale):
    dgscale("data", "pack", shapes, "--out", "pack")
    write("mine/notes.txt", "keep")
    before = snapshot(".")
    dgscale("data", "pack", shapes, "--out", "pack", "--quality", "50").refused("--quality 90")
    dgscale("data", "pack", shapes / "flat", "--out", "pack").refused("other images")
    dgscale("data", "pack", shapes, "--out", "mine").refused("not a pack")
    assert snapshot(".") == before
    write("pack/pack.json", json.dumps({"version": 2}))
    dgscale("data", "inspect", "pack").refused("version 2", "Upgrade dgscale")
