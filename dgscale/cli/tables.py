"""Plain tables on stdout."""

from collections.abc import Sequence

from dgscale.names import printable


def print_table(header: Sequence[str], rows: Sequence[Sequence[str]], totals: Sequence[Sequence[str]]) -> None:
    """The first column is aligned left and the rest right, with a rule above `totals`."""
    cells = [[printable(cell) for cell in row] for row in (header, *rows, *totals)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    cells.insert(1 + len(rows), ["-" * width for width in widths])
    for first, *rest in cells:
        print(
            first.ljust(widths[0]),
            *(cell.rjust(width) for cell, width in zip(rest, widths[1:], strict=True)),
            sep="  ",
            flush=True,
        )
