import pytest
import torch

from dgscale.config import TrainConfig
from dgscale.engine.ddp import DDPEngine
from dgscale.engine.group import Group, choose_device
from dgscale.engine.optim import learning_rate
from dgscale.errors import DgscaleError
from tests.support import largest_gap, make_batch, make_method


@pytest.mark.parametrize(
    ("schedule", "rates"),
    [("cosine", [1, 2, 2, 1.7071, 1, 0.2929]), ("constant", [1, 2, 2, 2, 2, 2]), ("step", [1, 2, 2, 0.2, 0.2, 0.2])],
)
def test_schedules(schedule, rates):
    config = TrainConfig(lr=2.0, steps=6, warmup_steps=2, schedule=schedule)
    assert [learning_rate(config, step) for step in range(1, 7)] == pytest.approx(rates, abs=1e-4)


def engine(**settings):
    method = make_method("erm")
    config = TrainConfig(**{"optimizer": "sgd", "weight_decay": 0.0} | settings)
    return DDPEngine(method, config, Group(torch.device("cpu"))), [make_batch(method)]


@pytest.mark.parametrize("precision", ["fp32", "bf16", "fp16"])
def test_clipping_bounds_the_true_gradient(precision):
    trainer, batches = engine(precision=precision, clip_grad=0.01)
    trainer.scaler = torch.amp.GradScaler("cpu", 128, enabled=precision == "fp16")
    before = torch.nn.utils.parameters_to_vector(trainer.module.parameters())
    trainer.step(batches, 1.0)
    moved = torch.nn.utils.parameters_to_vector(trainer.module.parameters()) - before
    assert moved.norm().item() == pytest.approx(0.01, rel=1e-3)


def test_an_fp16_overflow_skips_the_step_and_lowers_the_scale():
    trainer, batches = engine(precision="fp16")
    trainer.scaler = torch.amp.GradScaler("cpu", 2.0**30)
    before = {name: weight.detach().clone() for name, weight in trainer.trained.items()}
    trainer.step(batches, 0.1)
    state = trainer.state()
    assert largest_gap(before, {name: state.weights[name] for name in before}) == 0
    assert (trainer.skipped_steps(), state.scaler["scale"]) == (1, 2.0**29)
    assert not any(momentum.any() for momentum in state.optimizer.values())


def test_more_ranks_than_gpus_is_an_error(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    with pytest.raises(DgscaleError, match=r"2 GPUs for 8 ranks.*--nproc_per_node 2"):
        choose_device(0, 8)
