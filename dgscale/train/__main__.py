"""The entry point for launchers: `torchrun -m dgscale.train`."""

import sys

from dgscale.cli import main

if __name__ == "__main__":
    raise SystemExit(main(["train", *sys.argv[1:]]))
