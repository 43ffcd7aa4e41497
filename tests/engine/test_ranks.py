"""The rank count changes the speed and not the result. Every rank here is a real process."""

import pytest

from tests.support import TINY, final_weights, largest_gap, metrics, result, train_many

pytestmark = pytest.mark.xdist_group("ranks")

# 13 rows divide by none of the rank counts, and leave some of 8 ranks a single row.
CASES = {
    "erm": "--method erm --optimizer sgd --clip-grad 0.5",
    "mixstyle": "--method mixstyle --method.probability 1 --method.alpha 1 --method.partners other-domain",
    "fsdcl": "--method fsdcl --dropout 0.2 --optimizer adamw --lr 1e-3",
    "fsdcl-paper": "--method fsdcl --method.reading paper --grad-checkpointing --lr 1e-3",
    "safs": "--method safs --method.alpha 1",
    "accumulated": "--method fsdcl --sampler class-aware --batch-size 19 --accumulate 2",
}


def run_cases(ranks, shapes, folder):
    common = ["--data", shapes, *TINY, *"--precision fp64 --batch-size 13 --steps 3 --optimizer sgd --lr 0.02".split()]
    runs = {name: flags.split() for name, flags in CASES.items()}
    if ranks == 2:
        runs |= {f"{name}-cut": [*runs[name], "no-exchange"] for name in ("mixstyle", "fsdcl")}
        runs["fsdcl-compiled"] = [*runs["fsdcl"], "--compile"]
        runs["erm-cut"] = [*runs["erm"], "--batchnorm", "local"]
    train_many(ranks, [[*common, *flags, "--out", folder / name] for name, flags in runs.items()])
    return folder


@pytest.fixture(scope="module")
def alone(shapes, tmp_path_factory):
    return run_cases(1, shapes, tmp_path_factory.mktemp("alone"))


@pytest.mark.parametrize("ranks", [2, 3, 8])
def test_every_method_matches_one_rank_in_float64(ranks, alone, shapes, tmp_path):
    run_cases(ranks, shapes, tmp_path)
    for name in CASES:
        gap = largest_gap(final_weights(name), final_weights(alone / name))
        print(f"{name} on {ranks} ranks: {gap:.1e}")
        assert gap < 1e-9, name
        assert metrics(name)[0]["loss"] == pytest.approx(metrics(alone / name)[0]["loss"], abs=1e-9)
        assert result(name) == result(alone / name)
    if ranks == 2:
        assert largest_gap(final_weights("fsdcl-compiled"), final_weights(alone / "fsdcl")) < 1e-9
        for name in ("erm", "mixstyle", "fsdcl"):  # Without the exchange, the same comparison fails.
            assert largest_gap(final_weights(f"{name}-cut"), final_weights(alone / name)) > 1e-4
