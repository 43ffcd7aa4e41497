import json
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from torch.distributed.run import parse_args

from dgscale.cli.train import read_config
from dgscale.engine.checkpoints import load_checkpoint
from dgscale.engine.deepspeed_config import deepspeed_json, resolve_engine
from tests.jobs import Job, logged_steps
from tests.support import ROOT, final_weights, relative_gap

LAUNCHERS = ROOT / "launchers"


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as free:
        return str(free.getsockname()[1])


@pytest.mark.parametrize(
    "command",
    [
        ["shellcheck", *LAUNCHERS.glob("*.sh"), LAUNCHERS / "slurm.sbatch", ROOT / ".ci/run"],
        ["hadolint", *ROOT.glob("docker/*.Dockerfile")],
        ["kubernetes-validate", "--strict", LAUNCHERS / "kubernetes.yaml"],
    ],
    ids=lambda command: command[0],
)
def test_the_linters_pass(command):
    done = subprocess.run([Path(sys.executable).with_name(command[0]), *command[1:]], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_the_manifests_command_line_parses():
    job = list(yaml.safe_load_all((LAUNCHERS / "kubernetes.yaml").read_text()))[1]["spec"]
    launch = parse_args(job["template"]["spec"]["containers"][0]["args"])
    assert int(launch.nnodes) == job["completions"] == job["parallelism"] and launch.training_script == "dgscale.train"
    assert read_config(launch.training_script_args).sampler == "class-aware"


@pytest.mark.parametrize("path", sorted(LAUNCHERS.glob("deepspeed/*.json")), ids=lambda path: path.stem)
def test_each_zero_config_is_what_its_name_says(path):
    config = resolve_engine(read_config(["--engine", "deepspeed", "--deepspeed-config", str(path)]))
    assert path.stem == f"zero{config.zero_stage}" + "-offload" * config.offload_optimizer
    assert deepspeed_json(config, 8)["zero_optimization"] == json.loads(path.read_text())["zero_optimization"]


@pytest.mark.parametrize(
    ("script", "variables"), [("one-node.sh", {"NPROC": "3"}), ("deepspeed.sh", {"NPROC": "2", "ZERO": "zero3"})]
)
def test_resnet18_in_fp32_stays_within_a_hundredth_of_one_rank(script, variables, real_data, dgscale):
    flags = ["--data", real_data / "pacs/images", "--sources", "photo", "cartoon", "--val-fraction", "0"]
    flags += "--method fsdcl --image-size 64 --batch-size 25 --steps 3 --optimizer sgd --lr 0.004".split()
    assert (
        dgscale("train", *flags, "--out", "one").status
        == dgscale("train", *flags, "--lr", "0", "--out", "still").status
        == 0
    )
    with Job(LAUNCHERS / script, *flags, "--out", "many", PORT=free_port(), **variables) as job:
        assert job.finish() == 0, job.output
    assert f"on {variables['NPROC']} cpu ranks" in job.output
    gap = relative_gap(
        final_weights("many"), final_weights("one"), load_checkpoint(Path("still/checkpoints")).engine.weights
    )
    print(f"{script} on {variables['NPROC']} ranks: {gap:.1e} of the distance moved")
    assert gap < 0.01


def test_a_signal_to_the_deepspeed_script_saves_and_stops(tiny):
    flags = [*tiny, "--steps", "5000", "--log-every", "1", "--out", "run"]
    with Job(LAUNCHERS / "deepspeed.sh", *flags, NPROC="2", PORT=free_port()) as job:
        job.reach("run", 2)
        everyone = job.root.children(recursive=True)
        job.root.send_signal(signal.SIGUSR1)
        assert job.finish() != 0 and "Stopped at step" in job.output
    assert load_checkpoint(Path("run/checkpoints")).step == logged_steps("run")
    assert not any(process.is_running() and process.status() != "zombie" for process in everyone)
