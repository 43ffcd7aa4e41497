"""dgscale data"""

from collections.abc import Sequence

from dgscale.cli import dispatch

_COMMANDS = {
    "inspect": "Count a data set's images, and warn of what is wrong with it.",
    "pack": "Write a data set as a few large files, for cluster file systems.",
    "fetch": "Download a published data set.",
}


def main(words: Sequence[str]) -> int:
    return dispatch("dgscale data", "Look at, pack and download data sets.", _COMMANDS, __name__, words)
