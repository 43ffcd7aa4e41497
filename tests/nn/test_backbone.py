import copy

import pytest
import safetensors.torch
import timm
import torch

from dgscale.errors import DgscaleError
from dgscale.nn import LightDecoder, MirrorDecoder
from dgscale.nn.backbone import Backbone
from dgscale.nn.models import create_model
from dgscale.nn.sites import Tap, stage_names
from tests.support import largest_gap, make_batch, make_method, wake

FAMILIES = [
    "test_resnet",
    "test_convnext",
    "test_efficientnet",
    "regnety_002",
    "test_vit",
    "swin_tiny_patch4_window7_224",
]


def gradients(method, batch):
    sum(method(batch).values()).backward()
    return {name: weight.grad for name, weight in method.named_parameters()}


@pytest.mark.parametrize("site", ["stem", "stage2"])
@pytest.mark.parametrize("name", FAMILIES)
def test_one_doubled_pass_equals_two_passes_of_the_plain_model(name, site):
    method = wake(make_method("fsdcl", {"site": site}, name, 64)).double()
    backbone, batch = method.backbone, make_batch(method, 4)
    plain = create_model(name, 3, 64).double()
    plain.load_state_dict(backbone.model.state_dict())
    for module in plain.modules():
        if isinstance(module, timm.layers.DropPath):
            module.drop_prob = 0
    seen = []
    next(m for m in backbone.model.modules() if isinstance(m, torch.nn.Conv2d)).register_forward_hook(
        lambda _, inputs, output: seen.append(len(output))
    )
    method.tap.arguments = (batch.noise["style"],)
    first, second = backbone(batch.images).logits.chunk(2)
    assert seen == [4], "the early stages run once, on the plain rows"

    pixels, layout = backbone.normalize(batch.images), method.tap.layout
    torch.testing.assert_close(first, plain(pixels), atol=1e-10, rtol=0)
    tap = Tap(plain.get_submodule(stage_names(plain)[site]), before=site == "stem")
    tap.hook(lambda x: layout.from_map(method.stylizer(layout.to_map(x), batch.noise["style"]), x))
    torch.testing.assert_close(second, plain(pixels), atol=1e-10, rtol=0)
    assert (first - second).abs().max() > 1e-6


@pytest.mark.parametrize(
    ("name", "size", "expected"),
    [
        ("resnet18", 64, ("nchw", 128, 8, 8, 0)),
        ("efficientnet_b0", 64, ("nchw", 40, 8, 8, 0)),
        ("swin_tiny_patch4_window7_224", 64, ("nhwc", 192, 8, 8, 0)),
        ("vit_small_patch14_reg4_dinov2", 56, ("tokens", 384, 4, 4, 5)),
    ],
)
def test_the_probe_finds_the_second_stage(name, size, expected):
    assert tuple(vars(make_method("fsdcl", None, name, size).tap.layout).values()) == expected


@pytest.mark.parametrize("kind", ["fsdcl", "safs"])
@pytest.mark.parametrize("name", FAMILIES)
def test_gradient_checkpointing_changes_neither_gradients_nor_running_averages(name, kind):
    options = {"probability": 1, "alpha": 1, "decoder": "light"} if kind == "safs" else {}
    plain, frugal = (wake(make_method(kind, options, name, 64, grad_checkpointing=on)).double() for on in (False, True))
    batch = make_batch(plain, 3)
    assert largest_gap(gradients(plain, batch), gradients(frugal, batch)) < 1e-10
    assert largest_gap(plain.state_dict(), frugal.state_dict()) < 1e-12


@pytest.mark.parametrize("tracked", [True, False])
def test_stylized_rows_move_running_averages_only_if_asked(tracked):
    fsdcl, erm = make_method("fsdcl", {"stylized_stats": tracked}), make_method("erm")
    batch = make_batch(fsdcl)
    fsdcl(batch), erm(batch)
    assert (largest_gap(fsdcl.state_dict(), erm.state_dict()) > 1e-4) == tracked


def test_frozen_batchnorm_keeps_the_backbones_statistics_but_trains_the_decoders():
    method = make_method("safs", batchnorm="frozen")
    before = copy.deepcopy(method.state_dict())
    method(make_batch(method))
    assert {name.split(".")[0] for name, now in method.state_dict().items() if not now.equal(before[name])} == {
        "edge_head"
    }


@pytest.mark.parametrize(
    ("name", "site", "reason"),
    [
        ("hrnet_w18_small", "stage2", "Cannot stylize"),
        ("pit_ti_224", "stage2", "not one feature map"),
        ("test_vit", "stage4", "does not depend"),
        ("test_resnet", "layr2", "Did you mean layer2"),
    ],
)
def test_a_site_that_cannot_work_names_the_option(name, site, reason):
    with pytest.raises(DgscaleError, match=rf"{reason}.*--method\.site"):
        make_method("fsdcl", {"site": site}, name, 64)


def test_a_site_set_by_hand_rescues_a_model():
    method = make_method("fsdcl", {"site": "layer1"}, "hrnet_w18_small", 64)
    assert all(term.isfinite() for term in method(make_batch(method, 2)).values())


def test_patch_dropout_is_refused():
    with pytest.raises(DgscaleError, match="drops patches"):
        Backbone(timm.create_model("test_vit", patch_drop_rate=0.5), 160)


def test_width_and_normalisation_come_from_the_backbone():
    assert make_method("fsdcl", None, "mobilenetv3_small_050").backbone.width == 1024
    white = torch.full((1, 1, 1, 3), 255, dtype=torch.uint8)
    for name, red in (("vit_tiny_patch16_224", 1.0), ("resnet18", (1 - 0.485) / 0.229)):
        assert make_method("erm", None, name).backbone.normalize(white)[0, 0].item() == pytest.approx(red)


@pytest.mark.parametrize("decoder", [MirrorDecoder, LightDecoder])
@pytest.mark.parametrize(("grid", "size"), [(2, 64), (3, 75), (4, 56), (1, 32)])
def test_decoders_give_one_logit_a_pixel(decoder, grid, size):
    assert decoder(48, grid, size)(torch.randn(2, 48, grid, grid)).shape == (2, 1, size, size)


@pytest.mark.parametrize(("name", "suffix"), [("test_resnet", ".pth"), ("test_vit", ".safetensors")])
def test_weights_load_from_a_file_with_another_head_and_size(name, suffix, tmp_path):
    source, path = timm.create_model(name, num_classes=11).state_dict(), tmp_path / f"weights{suffix}"
    torch.save(source, path) if suffix == ".pth" else safetensors.torch.save_file(source, path)
    loaded = create_model(name, 3, 32, str(path)).state_dict()
    assert all(loaded[key].equal(source[key]) for key in source if not key.startswith(("fc.", "head.", "pos_embed")))


@pytest.mark.parametrize(
    "change", [lambda s: {f"net.{k}": v for k, v in s.items()}, lambda s: s | {"more": s["fc.bias"]}]
)
def test_weights_that_do_not_fit_are_refused(change, tmp_path):
    torch.save(change(timm.create_model("test_resnet").state_dict()), tmp_path / "weights.pth")
    with pytest.raises(DgscaleError, match="does not fit test_resnet"):
        create_model("test_resnet", 3, 32, str(tmp_path / "weights.pth"))
