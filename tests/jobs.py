"""Training jobs as real processes, to be signalled and killed."""

import contextlib
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil

from tests.support import environment, final_weights, largest_gap, metrics, result


def wait_for(condition, what, seconds=240, pause=0.01):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, f"timed out waiting for {what}"
        time.sleep(pause)
    return found


def logged_steps(run):
    path = Path(run, "metrics.jsonl")
    return path.read_bytes().count(b"\n") if path.exists() else 0


def assert_same_run(run, unbroken):
    """The same bits in the last and the selected weights, and the same lines in the logs."""
    assert largest_gap(final_weights(run), final_weights(unbroken)) == 0
    assert Path(run, "model.safetensors").read_bytes() == Path(unbroken, "model.safetensors").read_bytes()
    ours, theirs = ([(row["step"], row["loss"]) for row in metrics(each)] for each in (run, unbroken))
    assert ours == theirs and metrics(run, "validation.jsonl") == metrics(unbroken, "validation.jsonl")
    assert result(run) == result(unbroken)


class Job:
    """A command in the background. Leaving the block kills whatever is left of it."""

    def __init__(self, *command, **variables):
        self.log = Path(f"job-{time.monotonic_ns()}.log").absolute()
        variables["PATH"] = f"{Path(sys.executable).parent}:{environment()['PATH']}"
        with self.log.open("w") as log:
            self.process = subprocess.Popen(
                [str(word) for word in command], stdout=log, stderr=log, env=environment(**variables)
            )
        self.root = psutil.Process(self.process.pid)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.signal_all(signal.SIGKILL)
        self.process.wait()

    @property
    def output(self):
        return self.log.read_text()

    def ranks(self):
        return sorted(self.root.children(), key=lambda process: process.pid)

    def signal_all(self, number):
        """As a scheduler does: the launcher, the ranks and the loader workers."""
        if self.process.poll() is None:
            for process in [self.root, *self.root.children(recursive=True)]:
                with contextlib.suppress(psutil.NoSuchProcess):
                    process.send_signal(number)

    def until(self, condition, pause=0.01):
        def reached():
            assert self.process.poll() is None, self.output
            return condition()

        return wait_for(reached, self.log, pause=pause)

    def reach(self, run, step):
        self.until(lambda: logged_steps(run) >= step)

    def finish(self):
        return self.process.wait(300)
