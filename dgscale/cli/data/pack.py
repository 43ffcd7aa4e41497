"""dgscale data pack"""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from dgscale.console import counting
from dgscale.errors import DgscaleError
from dgscale.flags import Parser, check_fields, option
from dgscale.names import printable


@dataclass(frozen=True)
class _Options:
    short_side: int = option(320, "A larger image is shrunk to this and becomes a JPEG.", at_least=16)
    quality: int = option(90, "The JPEG quality of those images.", at_least=1, at_most=100)
    workers: int | None = option(None, "Images worked on at once. Default: one a core.", at_least=1)


def main(words: Sequence[str]) -> None:
    parser = Parser("dgscale data pack", "Write a data set as memory-mapped Arrow shards. The same command resumes.")
    parser.add_argument("path", metavar="PATH", help="Anything that --data takes.")
    parser.add_argument("--out", type=str, required=True, metavar="PACK", help="The folder to write.")
    parser.add_fields(_Options)
    args = parser.read(words)
    check_fields(options := _Options(args.short_side, args.quality, args.workers))
    from dgscale.data.answers import warn_unreadable
    from dgscale.data.discover import open_data
    from dgscale.data.packer import write_pack
    from dgscale.views import usable_cores

    catalog, out = open_data(args.path), Path(args.out).expanduser()
    with counting("packing", len(catalog.labels)) as advance:
        unreadable = write_pack(
            catalog, out, options.short_side, options.quality, options.workers or usable_cores(), advance
        )
    if len(unreadable) == len(catalog.labels):
        name, reason = next(iter(unreadable.items()))
        raise DgscaleError(f"No image could be read, such as {name}: {reason}. Check the paths, and delete {out}.")
    warn_unreadable(unreadable, "It stays in the pack as an unreadable image.")
    size = sum(file.stat().st_size for file in out.iterdir())
    note = f", {len(unreadable):,} of them unreadable," if unreadable else ""
    print(printable(f"Packed {len(catalog.labels):,} images{note} into {out} ({size / 1e6:,.1f} MB)."))
