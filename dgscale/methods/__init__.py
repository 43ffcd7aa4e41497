"""Training methods. Each is one file that defines a `Method` and its `Options`."""

from dgscale.errors import unknown
from dgscale.methods.base import Method
from dgscale.methods.erm import ERM
from dgscale.methods.fsdcl import FSDCL
from dgscale.methods.mixstyle import MixStyleMethod
from dgscale.methods.safs import SAFS

__all__ = ["METHODS", "Method", "find_method"]

METHODS: dict[str, type[Method]] = {"erm": ERM, "mixstyle": MixStyleMethod, "fsdcl": FSDCL, "safs": SAFS}


def find_method(name: str) -> type[Method]:
    if name not in METHODS:
        raise unknown("method", name, METHODS)
    return METHODS[name]
