"""The `dgscale` command. Each subcommand is a module with a `main(words)`, imported only when it runs."""

import importlib
import io
import os
import sys
import time
from collections.abc import Mapping, Sequence

from dgscale import __version__
from dgscale.console import show_log
from dgscale.errors import DgscaleError, unknown
from dgscale.names import printable

_COMMANDS = {
    "train": "Train a classifier. On several GPUs: torchrun --nproc_per_node N -m dgscale.train",
    "export": "Write a run's model as one ONNX file.",
    "predict": "Label images with an ONNX model.",
    "eval": "Score a run or an ONNX model on labelled images.",
    "data": "Inspect, pack or download a data set.",
    "demo": "Train, score, export and predict on a small synthetic data set.",
}
_GRACE = 15  # Seconds.


def dispatch(prog: str, about: str, commands: Mapping[str, str], package: str, words: Sequence[str]) -> int:
    """Run the module of `package` that the first word names."""
    if not words or words[0] in ("-h", "--help"):
        listing = "".join(f"  {name:9}{text}\n" for name, text in commands.items())
        print(
            f"usage: {prog} COMMAND [FLAGS]\n\n{about}\n\n{listing}\n`{prog} COMMAND --help` lists a command's flags."
        )
        return 0
    if words[0] not in commands:
        raise unknown("command", words[0], commands)
    return importlib.import_module(f"{package}.{words[0]}").main(words[1:]) or 0


def _run(words: Sequence[str]) -> int:
    if list(words) == ["--version"]:
        print(f"dgscale {__version__}")
        return 0
    about = "Train image classifiers that hold up on domains they never saw, and ship them as ONNX."
    return dispatch("dgscale", about, _COMMANDS, __name__, words)


def main(words: Sequence[str] | None = None) -> int:
    show_log()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # A name that the locale lacks must not end the command.
    try:
        status = _run(sys.argv[1:] if words is None else words)
        sys.stdout.flush()
        return status
    except DgscaleError as error:
        is_failure = error.exit_status == 1
        if int(os.environ.get("LOCAL_RANK", 0)):
            # Usually every rank has this message. The launcher ends the rest once a node's first rank has shown it.
            time.sleep(_GRACE if is_failure else 1)
            if not is_failure:
                return error.exit_status
        print(("error: " if is_failure else "") + printable(str(error)), file=sys.stderr, flush=True)
        return error.exit_status
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:  # The reader of stdout has had enough, as `head` does.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
