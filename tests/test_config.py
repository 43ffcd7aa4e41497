import dataclasses
from pathlib import Path

import pytest
from torch.distributed.run import parse_args

from dgscale.cli.train import read_config
from dgscale.config import TrainConfig, preset_names
from dgscale.errors import DgscaleError
from dgscale.flags import flag
from dgscale.methods import find_method
from dgscale.nn.models import pretrained_config


def from_file(content, *flags):
    Path("settings.yaml").write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_config(["--data", "d", "--config", "settings.yaml", *flags])


def test_flags_beat_the_file_which_beats_the_preset():
    config = from_file(
        "lr: 1e-3\nseed: 4\nmethod.band: all", "--preset", "fsdcl-pacs", "--seed=5", "--method.std_scale", "2"
    )
    assert (config.batch_size, config.lr, config.seed, config.momentum) == (126, 1e-3, 5, 0.9)
    options = find_method("fsdcl").Options.parse(config.method_options)
    assert (options.mean_scale, options.std_scale, options.band) == (10, 2, "all")


def test_another_method_or_length_replaces_the_presets():
    config = read_config(["--data", "d", "--preset", "fsdcl-pacs", "--method", "erm", "--steps", "7"])
    assert (config.method_options, config.steps, config.epochs) == ({}, 7, None)


def test_flags_take_dashes_or_underscores_and_switches_need_no_value():
    config = read_config(["--data", "a_b", "--batch_size", "8", "--compile", "--flip", "false", "--local_rank=0"])
    assert (config.data, config.batch_size, config.compile, config.flip) == ("a_b", 8, True, False)


CLEAN = "target: [café, 007, no]\nbatch_size: 8\nlr: 0.001\nflip: false\n"


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        "---\n# mine\ntarget:\n  - café\n  - '007'\n  - no\n\n"
        "batch-size: '8'\n--lr: 1E-3  # rate\nflip: No\nweights:\nout: ~",
    ],
)
def test_a_file_as_people_save_it_reads_the_same(content):
    assert from_file(content) == TrainConfig(data="d", target=("café", "007", "no"), batch_size=8, lr=0.001, flip=False)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("lr: 0,001", "settings.yaml: --lr takes a number.*'0,001'"),
        ("batchsize: 3", "Did you mean --batch-size"),
        ("lr: 1\nlr: 2", "second time on line 2"),
        ("lr: [1, 2]", "--lr takes a number"),
        ("lr = 1", "name: value"),
        ("lr: 1\n\tseed: 2", "line 2"),
        ("seed:", "--seed takes a whole number"),
        ("version: 99", "Upgrade dgscale"),
        (CLEAN.encode("cp1252"), "Cannot read the config file"),
    ],
)
def test_a_bad_file_names_the_cause(content, message):
    with pytest.raises(DgscaleError, match=message):
        from_file(content)


@pytest.mark.parametrize("name", preset_names())
def test_every_preset_names_real_options_and_weights(name):
    config = read_config(["--data", "d", "--preset", name])
    options = find_method(config.method).Options.parse(config.method_options)
    assert config.method_options.keys() <= vars(options).keys()
    assert pretrained_config(config.backbone).has_weights


def test_torchrun_passes_every_flag_on():
    flags = [flag(field.name) for field in dataclasses.fields(TrainConfig)]
    assert parse_args(["-m", "dgscale.train", *flags]).training_script_args == flags
