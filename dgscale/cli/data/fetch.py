"""dgscale data fetch"""

import sys
from collections.abc import Sequence
from pathlib import Path

from dgscale.console import log
from dgscale.data.benchmarks import BENCHMARKS
from dgscale.errors import DgscaleError, unknown
from dgscale.flags import Parser
from dgscale.names import printable


def main(words: Sequence[str]) -> None:
    known = [name for name, benchmark in BENCHMARKS.items() if benchmark.hub or benchmark.drive]
    parser = Parser("dgscale data fetch", "Download a published data set, and check its counts.")
    parser.add_argument("name", metavar="NAME", help=f"One of {', '.join(known)}.")
    parser.add_argument("--out", type=str, metavar="FOLDER", help="The folder to write. Default: data/NAME.")
    parser.add_argument(
        "--url", type=str, metavar="URL", help="A zip or tar archive to use in place of its usual source."
    )
    args = parser.read(words)
    if (name := args.name.lower()) not in known:
        raise unknown("data set", args.name, known)
    benchmark, out = BENCHMARKS[name], Path(args.out or f"data/{name}").expanduser()
    print(f"{benchmark.title}\nTerms: {benchmark.terms}\nCite:  {benchmark.citation}", flush=True)
    from dgscale.data.discover import open_data
    from dgscale.data.fetch import fetch

    if out.is_file() or any(out.glob("*")):
        log.info(f"{out} exists already, so it is only checked.")
    else:
        fetch(benchmark, out, args.url, sys.stderr.isatty())
    catalog = open_data(out)
    if difference := benchmark.difference(catalog):
        raise DgscaleError(
            f"{difference} It is kept in {out}, but figures from it will not compare with published ones."
        )
    print(printable(f"{out} has the expected {len(catalog.labels):,} images in {benchmark.classes} classes."))
