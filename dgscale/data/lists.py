"""Official split lists: DOMAIN_SPLIT.txt files whose lines are a path, a space and a number."""

import json
import os
import posixpath
import re
from collections.abc import Iterator
from pathlib import Path

from dgscale.data.catalog import SPLIT_WORDS, Catalog
from dgscale.data.files import Entry, catalog_files, locate
from dgscale.data.folders import WRAPPERS, read_domain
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


def _read_list(file: Path) -> Iterator[tuple[int, str, int]]:
    for line, text in enumerate(map(str.strip, read_lines(file)), 1):
        if not text or text.startswith("#"):
            continue
        if not (found := _LINE.fullmatch(text)) or not looks_like_image(found[1]):
            raise DgscaleError(
                f"{file}, line {line}: expected an image's path, a space and a number, not '{text[:80]}'."
            )
        yield line, clean_path(found[1]), int(found[2])


def _find_root(origin: Path, samples: list[str]) -> Path:
    """The folder that the listed paths start from."""
    roots = (locate(origin / name) for name in ("", *WRAPPERS))
    return next((root for root in roots if any(locate(root / path).exists() for path in samples)), origin)


def _entries(file: Path) -> list[Entry]:
    """An image's class is its folder's name: numberings differ between copies, and from the folders' order."""
    domain, split = _NAME.split(file.name)[1:3]
    lines = list(_read_list(file))
    folders = [path.rpartition("/")[0].rpartition("/")[2] for _, path, _ in lines]
    if (
        len(set(folders)) == 1 and len({number for _, _, number in lines}) > 1
    ):  # No class folders: numbers are all there is.
        folders = [str(number) for _, _, number in lines]
    first: dict[str, tuple[int, int]] = {}
    for folder, (line, _, number) in zip(folders, lines, strict=True):
        if (earlier := first.setdefault(folder, (line, number)))[1] != number:
            raise DgscaleError(
                f"{file}, line {line}: an image in the folder '{folder}' has the label {number}, but line {earlier[0]} "
                f"gives that folder {earlier[1]}. Correct the line, or move the image."
            )
    bits = SPLIT_WORDS[split.lower()]
    return [Entry(path, folder, domain, bits) for folder, (_, path, _) in zip(folders, lines, strict=True)]


def read_lists(origin: Path, files: list[Path]) -> Catalog:
    """Files that a domain's lists leave out are not used. A domain with a folder and no list is read whole."""
    lists = [_entries(file) for file in files]
    if not (entries := [entry for each in lists for entry in each]):
        raise DgscaleError(f"The split lists in {origin} name no images.")
    root = _find_root(origin, [entry.path for each in lists for entry in each[:3]])
    listed = {fold(name) for name in {name for e in entries for name in (e.domain, e.path.partition("/")[0])}}
    for folder in sorted(root.glob("*/")):
        if fold(folder.name) not in listed and not is_junk(folder.name):
            entries += read_domain(root, folder)
    return catalog_files(origin, root, entries, (_NAME.split(file.name)[1] for file in files))
