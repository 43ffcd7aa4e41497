"""Two nodes as network namespaces, and a real one-node SLURM. They need root: `make test-cluster`."""

import os
import shutil
import signal
import subprocess
from contextlib import ExitStack
from pathlib import Path

import pytest

from tests.jobs import Job, assert_same_run, logged_steps, wait_for
from tests.support import ROOT, TINY, train_many

pytestmark = pytest.mark.cluster

FLAGS = [*TINY, *"--steps 80 --log-every 1 --eval-every 40".split()]


@pytest.fixture
def namespace():
    """Makes network namespaces, which reach nothing but each other."""
    assert os.geteuid() == 0 and shutil.which("ip"), "these tests need root and iproute2"
    with ExitStack() as stack:

        def make(label):
            name = f"dgscale-{os.getpid()}-{label}"
            ip(f"netns add {name}")
            stack.callback(ip, f"netns delete {name}")
            ip(f"-n {name} link set lo up")
            return name

        yield make


def ip(words):
    subprocess.run(["ip", *words.split()], check=True)


@pytest.mark.parametrize("victim", [1, 0], ids=["second-node", "head-node"])
def test_a_node_is_killed_comes_back_and_the_run_finishes(victim, namespace, shapes):
    train_many(2, [["--data", shapes, *FLAGS, "--out", "unbroken"]])
    nodes = [namespace("a"), namespace("b")]
    ip(f"-n {nodes[0]} link add wire type veth peer name wire netns {nodes[1]}")
    for number, node in enumerate(nodes):
        ip(f"-n {node} address add 10.77.0.{number + 1}/24 dev wire")
        ip(f"-n {node} link set wire up")

    def start(number):
        command = [
            ROOT / "launchers/multi-node.sh",
            "--data",
            shapes,
            *FLAGS,
            "--checkpoint-every",
            "5",
            "--out",
            "run",
        ]
        place = {"NNODES": "2", "NPROC": "1", "HEAD": "10.77.0.1", "NODE_ADDR": f"10.77.0.{number + 1}"}
        return stack.enter_context(
            Job("ip", "netns", "exec", nodes[number], *command, GLOO_SOCKET_IFNAME="wire", **place)
        )

    with ExitStack() as stack:
        jobs = [start(0), start(1)]
        jobs[0].reach("run", 12)
        jobs[victim].signal_all(signal.SIGKILL)
        if victim == 0:  # The meeting point went with it, so the other node's job ends, and is started again too.
            assert jobs[1].finish() != 0
            jobs[1] = start(1)
        jobs[victim] = start(victim)
        assert [job.finish() for job in jobs] == [0, 0], [job.output for job in jobs]
    assert "Resuming from step" in jobs[0].output + jobs[1].output
    assert_same_run("run", "unbroken")


SLURM_CONF = """
ClusterName=test
SlurmctldHost=localhost(127.0.0.1)
SlurmUser=root
AuthInfo=socket={here}/munge.socket
StateSaveLocation={here}/state
SlurmdSpoolDir={here}/spool
SlurmctldPidFile={here}/slurmctld.pid
SlurmdPidFile={here}/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SlurmdParameters=config_overrides
SelectType=select/cons_tres
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
NodeName=localhost NodeAddr=127.0.0.1 CPUs=2 State=UNKNOWN
PartitionName=low Nodes=localhost Default=YES PriorityTier=1
PartitionName=patient Nodes=localhost PriorityTier=1 GraceTime=60
PartitionName=high Nodes=localhost PriorityTier=9
"""


@pytest.fixture
def slurm(namespace, tmp_path):
    """Runs a SLURM command against daemons of this test's own, and returns its output."""
    assert shutil.which("slurmctld"), "this test needs slurmctld, slurmd, slurm-client and munge"
    name = namespace("slurm")
    inside = ["nsenter", f"--net=/run/netns/{name}"]  # `ip netns exec` would hide /sys/fs/cgroup from slurmd.
    (tmp_path / "spool").mkdir()
    ip(f"-n {name} address add 127.0.0.2/8 dev lo")  # Without a second address, SLURM's name look-ups fail.
    (conf := tmp_path / "slurm.conf").write_text(SLURM_CONF.format(here=tmp_path))
    (key := tmp_path / "munge.key").write_bytes(os.urandom(128))
    key.chmod(0o600)

    def run(*command, **variables):
        with Job(*inside, *command, SLURM_CONF=str(conf), **variables) as job:
            assert job.finish() == 0, job.output
        return job.output.strip()

    munge = [
        f"--{name}={tmp_path}/munge.{name.partition('-')[0]}"
        for name in ("socket", "key-file", "pid-file", "seed-file")
    ]
    with ExitStack() as stack:
        stack.enter_context(Job("munged", "--foreground", "--force", *munge))
        wait_for((tmp_path / "munge.socket").exists, "munge")
        for daemon in (["slurmctld", "-D"], ["slurmd", "-D", "-N", "localhost"]):
            stack.enter_context(Job(*inside, *daemon, SLURM_CONF=str(conf)))
        wait_for(lambda: "idle" in run("sinfo"), "the node", pause=1)
        yield run


@pytest.mark.parametrize("event", ["preempted", "preempted-with-grace", "out-of-time", "cancelled"])
def test_the_slurm_script(event, slurm, shapes, tmp_path):
    (stage := tmp_path / "stage").mkdir()
    partition = "patient" if event == "preempted-with-grace" else "low"
    options = ["--parsable", "--gpus-per-node=0", f"--partition={partition}", "--output=job.out"]
    script = [ROOT / "launchers/slurm.sbatch", shapes, tmp_path / "run", *FLAGS]
    job = slurm("sbatch", *options, *script, NPROC="2", STAGE_DIR=str(stage))

    def state():
        return dict(pair.partition("=")[::2] for pair in slurm("scontrol", "show", "job", job).split())

    wait_for(lambda: logged_steps("run") >= 3, "training")
    assert str(stage) in Path("run/config.yaml").read_text()
    if event.startswith("preempted"):
        slurm("sbatch", "--partition=high", "--exclusive", "--wait", "--wrap=true")
    else:  # USR1 to the batch shell is how SLURM warns of the time limit.
        slurm("scancel", *(["--batch", "--signal=USR1"] if event == "out-of-time" else []), job)
    wait_for(lambda: state()["JobState"] not in ("RUNNING", "COMPLETING"), "the job to stop", pause=1)
    assert "Stopped at step" in Path("job.out").read_text() and not any(stage.iterdir())
    assert state()["JobState"] == ("CANCELLED" if event == "cancelled" else "PENDING")
    if event != "cancelled":
        train_many(2, [["--data", shapes, *FLAGS, "--out", "unbroken"]])
        slurm("scontrol", "update", f"JobId={job}", "StartTime=now")  # A requeued job would wait two minutes.
        wait_for(lambda: state()["JobState"] not in ("PENDING", "RUNNING", "COMPLETING"), "the job to end", pause=1)
        assert (state()["JobState"], state()["Restarts"]) == ("COMPLETED", "1"), Path("job.out").read_text()
        assert_same_run("run", "unbroken")
