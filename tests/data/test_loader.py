import cv2
import numpy as np
import pytest
import torch
from torchvision.transforms.v2 import functional as vision

from dgscale.data import augment
from dgscale.data.augment import Recipe, canny_edges
from dgscale.data.discover import open_data
from dgscale.data.loader import Steps, load_steps
from dgscale.data.sampler import make_sampler
from dgscale.data.splits import split_data
from dgscale.images import decode

RECIPES = ["crop-flip", "dassl", "domainbed", "none"]


def steps(shapes, recipe="domainbed", rank=0, ranks=1):
    split = split_data(open_data(shapes), (), ["sketch"], 0.2, 0)
    return Steps(split, make_sampler("balanced", split, 10, 0), Recipe(recipe, 32), 0, True, rank, ranks)


@pytest.mark.parametrize("recipe", RECIPES)
def test_the_ranks_rows_join_into_the_same_batch(shapes, recipe):
    whole = steps(shapes, recipe)[3].batches[0]
    parts = [steps(shapes, recipe, rank, 3)[3].batches[0] for rank in range(3)]
    assert whole.images.dtype == torch.uint8 and whole.images.shape == (10, 32, 32, 3)
    for name in ("images", "edges", "labels", "domains"):
        assert torch.equal(torch.cat([getattr(part, name) for part in parts]), getattr(whole, name))


def test_workers_change_nothing(shapes):
    data = steps(shapes)
    with load_steps(data, range(2, 6), workers=2, pinned=False) as loader:
        loaded = list(loader)
    assert [item.step for item in loaded] == [2, 3, 4, 5]
    assert all(torch.equal(item.batches[0].images, data[item.step].batches[0].images) for item in loaded)


def test_edges_belong_to_the_cropped_and_flipped_image(shapes):
    batch = steps(shapes, "crop-flip")[1].batches[0]
    for image, edges in zip(batch.images.numpy(), batch.edges.numpy(), strict=True):
        grey = cv2.GaussianBlur(cv2.cvtColor(image, cv2.COLOR_RGB2GRAY), (3, 3), 0)
        assert np.array_equal(edges, cv2.Canny(grey, 110, 180) // 255)
    assert batch.edges.any() and not canny_edges(np.zeros((8, 8, 3), np.uint8)).any()


@pytest.mark.parametrize(
    ("ours", "theirs", "neutral"),
    [
        (augment.brighten, vision.adjust_brightness, 1),
        (augment.add_contrast, vision.adjust_contrast, 1),
        (augment.saturate, vision.adjust_saturation, 1),
        (augment.shift_hue, vision.adjust_hue, 0),
    ],
)
@pytest.mark.parametrize("amount", [-0.3, 0.25])
def test_colour_jitter_matches_torchvision(shapes, ours, theirs, neutral, amount):
    image = decode((shapes / "painted/star/000.png").read_bytes())
    expected = theirs(torch.from_numpy(image).permute(2, 0, 1), neutral + amount).permute(1, 2, 0).numpy()
    assert np.abs(ours(image, amount).astype(float) - expected).mean() < 1


@pytest.mark.parametrize(
    ("name", "flip", "flipped", "narrowest"),
    [("crop-flip", True, 0.5, 0.875), ("dassl", True, 0.5, 0.889), ("domainbed", False, 0, 0.73), ("none", True, 0, 1)],
)
def test_each_recipe_crops_and_flips_as_stated(name, flip, flipped, narrowest):
    ramp = np.broadcast_to(np.arange(256, dtype=np.uint8)[None, :, None], (256, 256, 3)).copy()
    rows = np.array(
        [Recipe(name, 224, flip).frame(ramp, np.random.default_rng(seed))[0, :, 0] for seed in range(400)], int
    )
    spans = rows[:, -1] - rows[:, 0]
    assert (spans < 0).mean() == pytest.approx(flipped, abs=0.07)
    assert np.abs(spans).min() / 255 == pytest.approx(narrowest, abs=0.025)


@pytest.mark.parametrize("name", RECIPES)
@pytest.mark.parametrize("shape", [(1, 1), (2, 900), (900, 3)])
def test_any_shape_of_image_can_be_framed(name, shape):
    assert Recipe(name, 32).frame(np.zeros((*shape, 3), np.uint8), np.random.default_rng(0)).shape == (32, 32, 3)
