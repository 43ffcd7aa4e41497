import numpy as np
import pytest
import torch

from dgscale.nn import FeatureStylizer, MixStyle
from tests import reference


def rng(seed=0):
    return np.random.default_rng(seed)


def output_and_gradient(stylizer, z, noise, upstream):
    features = torch.tensor(z, requires_grad=True)
    output = stylizer(features, torch.from_numpy(noise))
    output.backward(torch.from_numpy(upstream))
    return output.detach().numpy(), features.grad.numpy()


@pytest.mark.parametrize("sides", [(4, 4), (5, 3), (1, 4)])
@pytest.mark.parametrize("band", ["low", "high", "all"])
@pytest.mark.parametrize(
    ("scale_on", "draws", "draw_gradient"), [("variance", "batch", True), ("deviation", "image", False)]
)
def test_feature_stylizer_matches_the_reference(sides, band, scale_on, draws, draw_gradient):
    z, upstream = rng().normal(1, 2, (2, 2, 3, *sides))
    stylizer = FeatureStylizer(10, 4, band, scale_on, draws, draw_gradient)
    noise = stylizer.draw(rng(1), 2, 3)

    def expected(point):
        return reference.stylize(point, noise.astype(float), 10, 4, band, scale_on, None if draw_gradient else z)

    output, gradient = output_and_gradient(stylizer, z, noise, upstream)
    np.testing.assert_allclose(output, expected(z), atol=1e-7)
    np.testing.assert_allclose(
        gradient, reference.numeric_gradient(lambda p: (expected(p) * upstream).sum(), z), atol=1e-6
    )
    assert np.array_equal(noise[0], noise[1]) == (draws == "batch")


def test_mixstyle_matches_the_reference():
    z, upstream = rng().normal(1, 2, (2, 5, 3, 3, 4))
    stylizer = MixStyle(probability=1, alpha=1)
    noise = stylizer.draw(rng(1), np.zeros(5, int))
    partners, shares = noise[:, 0].astype(int), noise[:, 1].astype(float)

    output, gradient = output_and_gradient(stylizer, z, noise, upstream)
    np.testing.assert_allclose(output, reference.mixstyle(z, partners, shares), atol=1e-12)
    numeric = reference.numeric_gradient(lambda p: (reference.mixstyle(p, partners, shares, z) * upstream).sum(), z)
    np.testing.assert_allclose(gradient, numeric, atol=1e-7)


def test_mixstyle_draws_follow_its_options():
    draws = np.stack([MixStyle(0.8).draw(rng(seed), np.zeros(9, int)) for seed in range(1000)])
    shares = draws[draws[..., 1].any(axis=1), :, 1]
    assert len(shares) == pytest.approx(800, abs=40)
    assert (shares.mean(), shares.var()) == pytest.approx((0.5, 0.25 / 1.2), abs=0.015)  # Beta(0.1, 0.1)
    assert (draws[..., 0] != np.arange(9)).all()


@pytest.mark.parametrize("domains", [[0, 1, 2, 0, 1, 2, 0], [0, 0, 0, 0, 1]])
def test_partners_come_from_another_domain_in_an_odd_batch(domains):
    domains = np.array(domains)
    for seed in range(20):
        partners = MixStyle(partners="other-domain").draw(rng(seed), domains)[:, 0].astype(int)
        assert (domains[partners] != domains).all()


def test_mixstyle_left_off_changes_no_bit():
    features = torch.randn(4, 3, 5, 5)
    assert torch.equal(MixStyle(probability=0)(features), features)
    assert torch.equal(MixStyle(probability=1).eval()(features), features)


@pytest.mark.parametrize("stylizer", [FeatureStylizer(draw_gradient=True), FeatureStylizer(band="high"), MixStyle(1)])
@pytest.mark.parametrize("shape", [(3, 4, 7, 7), (2, 4, 1, 1), (1, 1, 2, 3)])
@pytest.mark.parametrize("constant", [slice(0, 1), slice(None)])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_constant_channels_and_odd_maps_stay_finite(stylizer, shape, constant, dtype):
    features = torch.randn(shape, dtype=dtype)
    features[:, constant] = 3
    output = stylizer(features.requires_grad_())
    output.float().square().sum().backward()
    assert output.dtype == dtype and output.isfinite().all() and features.grad.isfinite().all()


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_statistics_stay_wide_under_autocast(dtype):
    features = (300 * torch.randn(4, 3, 6, 6)).to(dtype)  # Its variance overflows fp16.
    style, mix = FeatureStylizer(), MixStyle(1, 1)
    for stylizer, noise in ((style, style.draw(rng(), 4, 3)), (mix, mix.draw(rng(), np.zeros(4, int)))):
        with torch.autocast("cpu", dtype):
            output = stylizer(features, torch.from_numpy(noise))
        assert torch.equal(output, stylizer(features.float(), torch.from_numpy(noise)).to(dtype))
