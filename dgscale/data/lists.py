"""Official split lists: DOMAIN_SPLIT.txt files whose lines are a path, a space and a number."""

import json
import os
import posixpath
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from dgscale.data.catalog import SPLIT_WORDS, Catalog
from dgscale.data.files import Entry, catalog_files, find_root, locate
from dgscale.data.folders import read_domain
from dgscale.errors import DgscaleError, summary
from dgscale.images import is_junk, looks_like_image
from dgscale.names import fold

_NAME = re.compile(rf"(.+)_({'|'.join(SPLIT_WORDS)})(?:_kfold)?\.txt", re.IGNORECASE)
_LINE = re.compile(r'"?(.*?)"?\s+(-?\d+)')


def read_lines(path: Path) -> list[str]:
    """A text file in UTF-8, or in the UTF-16 that Windows tools write."""
    try:
        data = path.read_bytes()
        return re.split(r"\r\n|\r|\n", data.decode(json.detect_encoding(data)))
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise DgscaleError(
            f"{path}, line {line}: the text is not UTF-8, so its accents are ambiguous. Save the file as UTF-8."
        ) from error
    except OSError as error:
        raise DgscaleError(f"Cannot read {path}: {summary(error)}.") from error


def clean_path(path: str) -> str:
    """With forward slashes, and in the form that names its UTF-8 bytes under any locale."""
    return os.fsdecode(posixpath.normpath(path.replace("\\", "/")).encode())


def find_lists(origin: Path) -> list[Path]:
    """In the folder itself or its `splits`, and never above it."""
    folders = [folder for folder in (origin, locate(origin / "splits")) if folder.is_dir()]
    files = (file for folder in folders for file in sorted(folder.iterdir()))
    return [file for file in files if _NAME.fullmatch(file.name) and not is_junk(file.name)]


class _Line(NamedTuple):
    number: int
    path: str
    folder: str
    label: int


def _read_list(file: Path) -> Iterator[_Line]:
    for number, text in enumerate(map(str.strip, read_lines(file)), 1):
        if not text or text.startswith("#"):
            continue
        if not (found := _LINE.fullmatch(text)) or not looks_like_image(found[1]):
            raise DgscaleError(
                f"{file}, line {number}: expected an image's path, a space and a number, not '{text[:80]}'."
            )
        path = clean_path(found[1])
        yield _Line(number, path, path.rpartition("/")[0].rpartition("/")[2], int(found[2]))


def _entries(file: Path, lines: list[_Line], by_folder: bool) -> Iterator[Entry]:
    """An image's class is its folder's name, if there are class folders: numberings differ between copies."""
    domain, split = _NAME.split(file.name)[1:3]
    first: dict[str, _Line] = {}
    for line in lines:
        if by_folder and (earlier := first.setdefault(line.folder, line)).label != line.label:
            raise DgscaleError(
                f"{file}, line {line.number}: an image in the folder '{line.folder}' has the label {line.label}, but "
                f"line {earlier.number} gives that folder {earlier.label}. Correct the line, or move the image."
            )
        yield Entry(line.path, line.folder if by_folder else str(line.label), domain, SPLIT_WORDS[split.lower()])


def read_lists(origin: Path, files: list[Path]) -> Catalog:
    """Files that a domain's lists leave out are not used. A domain with a folder and no list is read whole."""
    lists = {file: list(_read_list(file)) for file in files}
    flat = (len({line.folder for line in each}) == 1 < len({line.label for line in each}) for each in lists.values())
    by_folder = not any(flat)
    if not (entries := [entry for file, lines in lists.items() for entry in _entries(file, lines, by_folder)]):
        raise DgscaleError(f"The split lists in {origin} name no images.")
    root = find_root(origin, [line.path for lines in lists.values() for line in lines[:3]])
    listed = {fold(name) for name in {name for e in entries for name in (e.domain, e.path.partition("/")[0])}}
    for folder in sorted(root.glob("*/")):
        if fold(folder.name) not in listed and not is_junk(folder.name):
            entries += read_domain(root, folder)
    return catalog_files(origin, root, entries, (_NAME.split(file.name)[1] for file in files))
