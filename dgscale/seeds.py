"""Randomness as a pure function of the seed and a purpose.

No generator lives longer than one use, so no state is saved and no rank can drift from another.
"""

import hashlib

import numpy as np


def generator(seed: int, *purpose: int | str) -> np.random.Generator:
    """The same stream for the same arguments, in any process; an unrelated one for any others."""
    key = "\0".join(map(str, (seed, *purpose))).encode(errors="surrogateescape")
    return np.random.default_rng(int.from_bytes(hashlib.blake2b(key, digest_size=16).digest()))
