"""The real DeepSpeed, on gloo, in real processes."""

import json
from pathlib import Path

import pytest
import torch

from dgscale.cli.train import read_config
from dgscale.engine import deepspeed_config
from dgscale.engine.checkpoints import load_checkpoint
from tests.support import TINY, final_weights, largest_gap, metrics, python, relative_gap, result, rewind, train_many

COMMON = [*TINY, *"--batch-size 13 --optimizer sgd --lr 0.02 --checkpoint-every 2 --log-every 1".split()]
CASES = {
    "fsdcl": ("--method fsdcl", ["0", "1", "2", "3"]),
    "safs": ("--method safs --optimizer adamw --lr 1e-4", ["0", "1", "2", "3", "2 --offload-optimizer"]),
    "erm": ("--method erm --accumulate 2 --clip-grad 0.5 --batchnorm local", ["0", "2", "3 --offload-optimizer"]),
    "mixstyle": ("--method mixstyle --precision bf16", ["1", "3"]),
    "vit": ("--method fsdcl --backbone test_vit --grad-checkpointing --lr 1e-3", ["3"]),
    "fp16": ("--method erm --precision fp16 --steps 10 --batch-size 4 --lr 1e-3 --clip-grad 1", ["0", "2", "3"]),
}
RUNS = [(case, stage) for case, (_, stages) in CASES.items() for stage in stages]

pytestmark = pytest.mark.xdist_group("deepspeed")


def flags(shapes, out, case, stage=None):
    engine = ["--engine", "deepspeed", "--zero-stage", *stage.split()] if stage else []
    if stage and stage[0] == "3":  # By default the small weights of these models would not be sharded at all.
        engine += ["--deepspeed-config", shapes.parent / "shard-all.json"]
    return ["--data", shapes, *COMMON, *CASES[case][0].split(), *engine, "--out", out]


@pytest.fixture(scope="module")
def runs(shapes, tmp_path_factory):
    """Each case on two ranks: under DDP, under each stage, and again from its second last checkpoint."""
    folder = tmp_path_factory.mktemp("zero")
    (shapes.parent / "shard-all.json").write_text('{"zero_optimization": {"stage3_param_persistence_threshold": 0}}')
    plan = [flags(shapes, folder / case, case) for case in CASES]
    train_many(2, plan + [flags(shapes, folder / f"{case}-{stage}", case, stage) for case, stage in RUNS])
    again = [flags(shapes, rewind(folder / f"{c}-{s}", folder / f"{c}-{s}-again"), c, s) for c, s in RUNS]
    train_many(2, again)
    return folder


def whole_state(run):
    state = load_checkpoint(Path(run, "checkpoints")).engine
    return state.weights | state.optimizer


@pytest.mark.parametrize(("case", "stage"), RUNS)
def test_each_stage_matches_ddp(case, stage, runs):
    ours, ddp = whole_state(runs / f"{case}-{stage}"), whole_state(runs / case)
    print(f"{case} at stage {stage}: {largest_gap(ours, ddp):.1e}")
    torch.testing.assert_close(ours, ddp, atol=1e-5, rtol=1e-4)
    assert result(runs / f"{case}-{stage}") == result(runs / case)
    if case == "fp16":
        assert 0 < result(runs / case)["skipped_steps"] < 8


@pytest.mark.parametrize(("case", "stage"), RUNS)
def test_each_stage_resumes_to_the_same_bits(case, stage, runs):
    assert largest_gap(whole_state(runs / f"{case}-{stage}-again"), whole_state(runs / f"{case}-{stage}")) == 0


def test_a_run_moves_between_engines_and_rank_counts(runs, shapes, dgscale):
    """ZeRO-3 on 2 ranks to DDP on 3, DDP on 3 to ZeRO-3 on 2, and DDP on 2 to ZeRO-3 on 3."""
    cases = ("fsdcl", "safs")
    plan = [flags(shapes, rewind(runs / f"{case}-3", f"{case}-to-ddp"), case) for case in cases]
    plan += [flags(shapes, rewind(runs / case, f"{case}-to-three"), case, "3") for case in cases]
    train_many(3, plan + [flags(shapes, case, case) for case in cases])
    train_many(2, [flags(shapes, rewind(case, f"{case}-to-zero"), case, "3") for case in cases])
    for case in cases:
        halfway = load_checkpoint(rewind(runs / case, f"{case}-halfway") / "checkpoints").engine.weights
        for run in (f"{case}-to-ddp", f"{case}-to-three", f"{case}-to-zero"):
            assert relative_gap(final_weights(run), final_weights(runs / case), halfway) < 0.01, run
            assert [row["step"] for row in metrics(run)] == [1, 2, 3, 4]
    assert dgscale("export", "--onnx", "safs-to-zero").status == 0


def test_a_users_file_tunes_deepspeed_and_fills_open_flags():
    user = {
        "train_batch_size": "auto",
        "bf16": {"enabled": True},
        "fp16": {"enabled": "auto"},
        "zero_optimization": {"stage": 3, "reduce_bucket_size": 1000, "offload_optimizer": {"device": "cpu"}},
    }
    Path("ds.json").write_text(json.dumps(user, indent=1), "utf-8-sig", newline="\r\n")
    config = deepspeed_config.resolve_engine(read_config(["--engine", "deepspeed", "--deepspeed-config", "ds.json"]))
    assert (config.zero_stage, config.precision, config.offload_optimizer) == (3, "bf16", True)
    given = deepspeed_config.deepspeed_json(config, 2)
    assert given["zero_optimization"] == user["zero_optimization"] and given["gradient_clipping"] == 0
    assert "bf16" not in given


@pytest.mark.parametrize(
    ("content", "extra", "phrases"),
    [
        ('{"train_batch_size": 256}', "", ["train_batch_size to 256", "--batch-size 12"]),
        ('{"train_micro_batch_size_per_gpu": 4}', "", ["train_micro_batch_size_per_gpu to 4"]),
        ('{"gradient_accumulation_steps": 2}', "", ["--accumulate 1"]),
        ('{"gradient_clipping": 1.0}', "", ["--clip-grad 0"]),
        ('{"zero_optimization": {"stage": 1}}', "--zero-stage 3", ["stage to 1", "--zero-stage 3"]),
        ('{"zero_optimization": {"stage": 7}}', "", ["at most 3"]),
        ('{"zero_optimization": {"stage": "two"}}', "", ["whole number"]),
        ('{"zero_optimization": {"offload_optimizer": {"device": "none"}}}', "--offload-optimizer", ["offload"]),
        ('{"fp16": {"enabled": true}}', "--precision bf16", ["fp16 on", "--precision bf16"]),
        ('{"optimizer": {"type": "Adam"}}', "", ["'optimizer'", "--lr"]),
        ('{"zero_optimization": 2}', "", ["JSON object"]),
        ('{"zero_optimization": {"offload_optimizer": true}}', "", ['{"device": "cpu"}']),
        ('{"a": 1,}', "", ["Cannot read", "line 1"]),
        ("{}", "--precision fp64", ["no float64"]),
        ("{}", "--zero-stage 0 --offload-optimizer", ["--zero-stage 1, 2 or 3"]),
        ("{}", "--engine ddp", ["--deepspeed-config needs --engine deepspeed"]),
    ],
)
def test_a_contradiction_is_refused_by_name(content, extra, phrases, dgscale, tiny):
    Path("ds.json").write_text(content)
    dgscale("train", *tiny, "--engine", "deepspeed", "--deepspeed-config", "ds.json", *extra.split()).refused(*phrases)
    assert not Path("runs").exists()


def test_a_missing_extra_says_how_to_install_it(dgscale, tiny, monkeypatch):
    monkeypatch.setattr(deepspeed_config, "find_spec", lambda _: None)
    dgscale("train", *tiny, "--engine", "deepspeed").refused("pip install '.[deepspeed]'")


def test_one_process_needs_no_launcher_and_a_bad_key_gets_a_message(tiny):
    words = ["-m", "dgscale", "train", *tiny, "--engine", "deepspeed", "--deepspeed-config", "ds.json"]
    Path("ds.json").write_text('{"zero_optimization": {"overlap_com": true}}')
    python(*words).refused("DeepSpeed refuses ds.json", "overlap_com")
    Path("ds.json").write_text("{}")
    outcome = python(*words)
    assert outcome.status == 0 and [line.split()[0] for line in outcome.out.splitlines()] == [
        "run",
        "weights",
        "source",
        "target",
    ]
