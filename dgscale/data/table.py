"""A CSV file of path, label and domain, as spreadsheets save one."""

import csv
import re
from collections.abc import Iterator
from pathlib import Path

from dgscale.console import log
from dgscale.data.catalog import Catalog, split_bit
from dgscale.data.files import Entry, catalog_files, find_root
from dgscale.data.lists import clean_path, read_lines
from dgscale.errors import DgscaleError
from dgscale.names import fold

SUFFIXES = (".csv", ".tsv")

_HEADINGS = {
    "path": ("path", "filepath", "imagepath", "filename", "file", "image"),
    "label": ("label", "class", "classname", "category"),
    "domain": ("domain",),
    "split": ("split",),
}
_HEADER_WITHIN = 20  # Lines.


def _columns(cells: list[str]) -> dict[str, int]:
    """Each role's column: that of its first name above which the header has."""
    headings = [re.sub(r"[\W_]", "", fold(cell)) for cell in cells]
    found = {role: [headings.index(name) for name in names if name in headings] for role, names in _HEADINGS.items()}
    return {role: places[0] for role, places in found.items() if places}


def _find_header(file: Path, lines: list[str]) -> tuple[int, str, list[str]]:
    """Its line number, the delimiter that it shows, and its cells. A title may stand above it."""
    for number, line in enumerate(lines[:_HEADER_WITHIN], 1):
        for delimiter in ",;\t|":
            cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
            if _columns(cells).keys() >= {"path", "label"}:
                return number, delimiter, cells
    raise DgscaleError(f"{file} has no header that names its columns. Start it with the line: path,label,domain")


def _entries(file: Path, lines: list[str]) -> Iterator[Entry]:
    start, delimiter, header = _find_header(file, lines)
    columns = _columns(header)
    if "domain" not in columns and len(header) > len(columns):
        log.warning(f"{file} has no column called domain, so it is one domain. Its columns: {', '.join(header)}.")
    reader = csv.reader((line + "\n" for line in lines[start:]), delimiter=delimiter, skipinitialspace=True)
    for cells in reader:
        where = f"{file}, line {start + reader.line_num}"
        if not any(map(str.strip, cells)) or cells == header or (len(cells) == 1 and cells[0].startswith("#")):
            continue
        if any(map(str.strip, cells[len(header) :])):
            raise DgscaleError(f"{where}: there are more cells than columns. Quote a value that holds '{delimiter}'.")
        row = {role: cells[place].strip() if place < len(cells) else "" for role, place in columns.items()}
        if missing := [role for role, value in row.items() if not value]:
            raise DgscaleError(f"{where}: the {missing[0]} is empty. Fill it in, or delete the line.")
        split = split_bit(row["split"], where) if "split" in row else 0
        yield Entry(clean_path(row["path"]), row["label"], row.get("domain", file.stem), split)


def read_table(file: Path) -> Catalog:
    """Relative paths start from the file's folder. Without a domain column, the file is one domain."""
    try:
        entries = list(_entries(file, read_lines(file)))
    except csv.Error as error:
        raise DgscaleError(f"{file} is not a readable CSV file: {error}.") from error
    if not entries:
        raise DgscaleError(f"There are no images in {file}: it has a header and no rows.")
    return catalog_files(file, find_root(file.parent, [entry.path for entry in entries[:10]]), entries)
