import pytest
import torch

from dgscale.methods import METHODS
from tests import reference
from tests.support import make_batch, make_method, wake


def terms(method, batch=None):
    return {name: term.item() for name, term in method(batch or make_batch(method)).items()}


@pytest.mark.parametrize(
    ("reading", "form", "consistency", "positives", "contrast"),
    [
        ("default", "softened", 1.7, "inside", 0.3),
        ("paper", "sharpened", 0.3, "outside", 12),
        ("released", "softened", 12 / 3, "inside", 0.3),
    ],
)
def test_fsdcl_terms_match_the_reference(reading, form, consistency, positives, contrast):
    method = wake(make_method("fsdcl", {"reading": reading})).double()
    batch = make_batch(method)
    found = terms(method, batch)
    _, embeddings, logits = (values.detach().numpy() for values in method.classify(batch))
    labels, domains = batch.labels.tolist(), batch.domains.tolist()
    expected = {
        "cross_entropy": reference.cross_entropy(logits[:6], labels),
        "consistency": consistency * reference.consistency(logits[:6], logits[6:], 0.5, form),
        "contrast": contrast * reference.contrastive(embeddings, 2 * labels, 2 * domains, 0.15, positives),
    }
    assert found == pytest.approx(expected, abs=1e-10)


def test_safs_terms_match_the_reference():
    method = make_method("safs").double()
    batch = make_batch(method)
    output = method.classify(batch)
    edges = reference.edge(method.edge_head.decoder(output.features)[:, 0].detach().numpy(), batch.edges.numpy())
    entropy = reference.cross_entropy(output.logits.detach().numpy(), batch.labels.tolist())
    assert terms(method, batch) == pytest.approx({"cross_entropy": entropy, "edges": 0.05 * edges}, abs=1e-10)


def test_contrast_does_not_reach_the_classifier():
    method = make_method("fsdcl")
    method(make_batch(method))["contrast"].backward()
    model = method.backbone.model
    assert model.fc.weight.grad is None and model.conv1[0].weight.grad.any()


def test_an_option_given_beats_its_reading():
    options = METHODS["fsdcl"].Options.parse({"reading": "paper", "draws": "image"})
    assert (options.draws, options.positives, options.draw_gradient) == ("image", "outside", True)


BOTH, EDGES = {"consistency", "contrast"}, {"edges"}


@pytest.mark.parametrize(
    ("method", "options", "moved"),
    [
        *(("fsdcl", {"site": site}, BOTH) for site in ("stem", "stage1", "stage3", "stage4", "layer3.0")),
        *(("fsdcl", {"band": band}, BOTH) for band in ("high", "all")),
        ("fsdcl", {"mean_scale": 1}, BOTH),
        ("fsdcl", {"std_scale": 1}, BOTH),
        ("fsdcl", {"scale_on": "deviation"}, BOTH),
        ("fsdcl", {"draws": "batch"}, BOTH),
        ("fsdcl", {"stylized_ce": True}, {"cross_entropy"}),
        ("fsdcl", {"contrast": "plain"}, {"contrast"}),
        ("fsdcl", {"contrast_temperature": 1}, {"contrast"}),
        ("fsdcl", {"consistency_temperature": 1}, {"consistency"}),
        ("safs", {"edge_weight": 1}, EDGES),
        ("safs", {"decoder": "light"}, EDGES),
        ("safs", {"probability": 0}, EDGES | {"cross_entropy"}),
        ("safs", {"sites": ["stem"]}, EDGES | {"cross_entropy"}),
        ("mixstyle", {"partners": "other-domain"}, {"cross_entropy"}),
    ],
)
def test_each_ablation_moves_the_terms_that_it_should(method, options, moved):
    base = {} if method == "fsdcl" else {"probability": 1, "alpha": 1}
    before, after = (terms(wake(make_method(method, given, size=64)).double()) for given in (base, base | options))
    assert {name for name in before if abs(before[name] - after[name]) > 1e-12} == moved


@pytest.mark.parametrize(
    ("method", "options"),
    [("fsdcl", {"consistency_weight": 0, "contrast_weight": 0}), ("safs", {"edge_weight": 0, "probability": 0})],
)
def test_with_every_part_off_a_method_is_erm(method, options):
    bare, erm = make_method(method, options).double(), make_method("erm").double()
    assert terms(bare) == pytest.approx(terms(erm), abs=1e-12)
    assert bare.state_dict().keys() == erm.state_dict().keys() and not bare.needs_edges


def test_dropout_masks_the_classifiers_input():
    method = make_method("erm", dropout=0.25)
    batch = make_batch(method)
    mask, output = batch.noise["dropout"], method.classify(batch)
    assert (mask == 0).float().mean() == pytest.approx(0.25, abs=0.06) and mask.max() == pytest.approx(4 / 3)
    torch.testing.assert_close(output.logits, method.backbone.model.fc(output.embeddings * mask))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("name", METHODS)
def test_terms_are_fp32_under_mixed_precision_at_an_odd_size(name, dtype):
    method = make_method(name, size=37)
    with torch.autocast("cpu", dtype):
        found = method(make_batch(method, 3))
    assert all(term.dtype == torch.float32 and term.isfinite() for term in found.values())


@pytest.mark.parametrize("checkpointing", [False, True])
@pytest.mark.parametrize("name", ["fsdcl", "safs"])
def test_a_method_compiles_once_into_one_graph(name, checkpointing):
    torch.compiler.reset()
    eager, compiled = (wake(make_method(name, dropout=0.1, grad_checkpointing=on)) for on in (False, checkpointing))
    compiled.compile(backend="aot_eager", fullgraph=True, dynamic=False)
    for step in range(3):
        batch = make_batch(eager, seed=step)
        with torch.compiler.set_stance("fail_on_recompile" if step else "default"):
            for method in (eager, compiled):
                sum(method(batch).values()).backward()
    for first, second in zip(eager.parameters(), compiled.parameters(), strict=True):
        torch.testing.assert_close(first.grad, second.grad, atol=1e-3, rtol=1e-3)
    torch.testing.assert_close(eager.state_dict(), compiled.state_dict())
