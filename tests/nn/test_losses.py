import numpy as np
import pytest
import torch

from dgscale.nn import consistency_loss, domain_contrastive_loss, edge_loss
from tests import reference

# Class 3 has one image, and so no positive; it is alone in its domain too.
LABELS, DOMAINS = torch.tensor([0, 0, 1, 1, 0, 2, 2, 3]), torch.tensor([0, 1, 0, 1, 0, 1, 2, 3])


def assert_matches(ours, expected, point):
    tensor = torch.tensor(point, requires_grad=True)
    loss = ours(tensor)
    loss.backward()
    assert loss.item() == pytest.approx(expected(point), abs=1e-12)
    np.testing.assert_allclose(tensor.grad.numpy(), reference.numeric_gradient(expected, point), atol=1e-7)


@pytest.mark.parametrize("options", [{}, {"positives": "inside"}, {"domain_aware": False}])
def test_contrastive_loss_matches_the_reference(options):
    assert_matches(
        lambda x: domain_contrastive_loss(x, LABELS, DOMAINS, 0.15, **options),
        lambda x: reference.contrastive(x, LABELS.numpy(), DOMAINS.numpy(), 0.15, **options),
        np.random.default_rng(0).normal(size=(8, 5)),
    )


@pytest.mark.parametrize("positives", ["outside", "inside"])
def test_contrastive_loss_is_zero_without_positives(positives):
    embeddings = torch.randn(4, 5, requires_grad=True)
    loss = domain_contrastive_loss(embeddings, torch.arange(4), torch.tensor([0, 0, 1, 2]), 0.001, positives=positives)
    loss.backward()
    assert loss == 0 and not embeddings.grad.any()


@pytest.mark.parametrize("form", ["sharpened", "softened"])
def test_consistency_loss_matches_the_reference(form):
    logits = np.random.default_rng(0).normal(size=(2, 4, 5))
    assert_matches(
        lambda x: consistency_loss(x[0], x[1], 0.5, form),
        lambda x: reference.consistency(logits[0] if form == "sharpened" else x[0], x[1], 0.5, form),
        logits,
    )


def test_edge_loss_matches_the_reference_with_an_empty_map():
    rng = np.random.default_rng(0)
    edges = (rng.random((3, 4, 5)) < 0.3).astype(np.uint8)
    edges[1] = 0
    assert_matches(
        lambda x: edge_loss(x[:, None], torch.from_numpy(edges)),
        lambda x: reference.edge(x, edges),
        rng.normal(0, 2, (3, 4, 5)),
    )


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize(
    "loss",
    [
        lambda x: domain_contrastive_loss(x, LABELS, DOMAINS),
        lambda x: consistency_loss(x[:4], x[4:], form="softened"),
        lambda x: edge_loss(x, torch.zeros_like(x)),
    ],
)
def test_losses_stay_wide_and_finite_under_autocast(loss, dtype):
    values = (200 * torch.randn(8, 150_000)).to(dtype).requires_grad_()  # Sums and exponentials overflow fp16.
    with torch.autocast("cpu", dtype):
        value = loss(values)
    value.backward()
    assert value.dtype == torch.float32 and value == loss(values.float()) and values.grad.isfinite().all()
