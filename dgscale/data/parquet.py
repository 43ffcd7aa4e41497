"""Parquet files as the Hugging Face Hub publishes them, read in place."""

import json
import re
from collections import Counter, OrderedDict
from pathlib import Path
from threading import Lock
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from dgscale.data.catalog import SPLIT_WORDS, Catalog, Indices, split_bit, stamp
from dgscale.errors import DgscaleError, summary
from dgscale.images import UnreadableImage, is_junk
from dgscale.names import fold

_CACHE_BYTES = 256 * 2**20
_PART = re.compile(r"(.+)-\d+-of-(\d+)")


def _holds_images(file: Path) -> bool:
    """A file that cannot be read might have, and `read_parquet` will say what is wrong with it."""
    try:
        return "image" in pq.read_schema(file).names
    except (OSError, pa.ArrowException):
        return True


def find_parquet(origin: Path) -> list[Path]:
    """In the folder, one level down, or two below the `data` or `default` of a Hub repository."""
    if origin.is_file():
        return [origin] if origin.suffix == ".parquet" else []
    found = (file for pattern in ("*", "*/*", "data/*/*", "default/*/*") for file in origin.glob(f"{pattern}.parquet"))
    return sorted(f for f in found if not any(map(is_junk, f.relative_to(origin).parts)) and _holds_images(f))


class ParquetImages:
    """Parquet cannot read one row, only its whole row group. The latest groups are kept."""

    def __init__(self, root: Path, groups: list[tuple[Path, Any, int]]) -> None:
        self.root, self.groups = root, groups  # A file, its footer and a row group's number.
        self.starts = np.cumsum([0, *(footer.row_group(number).num_rows for _, footer, number in groups)])
        self._cache: OrderedDict[int, Any] = OrderedDict()
        self._lock = Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return ParquetImages, (self.root, self.groups)

    def _group(self, row: int) -> int:
        return int(np.searchsorted(self.starts, row, "right")) - 1

    def name(self, row: int) -> str:
        group = self._group(row)
        file, _, number = self.groups[group]
        return f"{file.relative_to(self.root).as_posix()}, row {row - self.starts[group - number]}"

    def stamps(self, rows: Indices) -> NDArray[np.uint32]:
        """An image's own length is unknown until it is read, so its group's stands in."""
        each = [stamp(file.name, footer.row_group(number).total_byte_size) for file, footer, number in self.groups]
        return (np.array(each)[np.searchsorted(self.starts, rows, "right") - 1] + rows).astype(np.uint32)

    def read(self, row: int) -> bytes:
        group = self._group(row)
        with self._lock:
            if group not in self._cache:
                self._cache[group] = self._load(*self.groups[group])
                while len(self._cache) > 1 and sum(column.nbytes for column in self._cache.values()) > _CACHE_BYTES:
                    self._cache.popitem(last=False)
            self._cache.move_to_end(group)
            image = self._cache[group][row - int(self.starts[group])].as_py()
        if not (data := image.get("bytes") if isinstance(image, dict) else image):
            raise UnreadableImage("its row holds no image bytes")
        return data

    def _load(self, file: Path, footer: Any, number: int) -> Any:
        try:
            with pq.ParquetFile(file, metadata=footer, pre_buffer=False) as reader:
                return reader.read_row_group(number, ["image"], use_threads=False)["image"]
        except (OSError, pa.ArrowException) as error:
            raise UnreadableImage(f"its row group is damaged: {summary(error)}") from error


def _names(file: Path, table: Any, column: str) -> list[str]:
    """A column of text, or of numbers whose names are in the Hub's metadata."""
    features = json.loads((table.schema.metadata or {}).get(b"huggingface", "{}")).get("info", {}).get("features", {})
    names, values = features.get(column, {}).get("names"), table[column].to_pylist()
    known = {value: str(value) for value in set(values) - {None}} if names is None else dict(enumerate(names))
    if not set(values) <= known.keys():
        row = next(row for row, value in enumerate(values) if value not in known)
        raise DgscaleError(
            f"{file}, row {row}: the {column} is {values[row]}, which names nothing. Every image needs one."
        )
    return [known[value] for value in values]


def _require_whole(files: list[Path]) -> None:
    """The Hub's names, such as train-00001-of-00003, say how many there should be."""
    parts = Counter((file.parent, found[1], int(found[2])) for file in files if (found := _PART.match(file.name)))
    for (folder, name, total), count in parts.items():
        if count < total:
            raise DgscaleError(f"{folder} has {count} of the {total} '{name}' files. Download the rest.")


def _read_file(file: Path) -> tuple[Any, Any]:
    """Its footer, and its columns other than the images."""
    try:
        with pq.ParquetFile(file) as reader:
            schema = reader.schema_arrow
            if missing := {"image", "label"} - set(schema.names):
                raise DgscaleError(f"{file} has no '{min(missing)}' column. It has: {', '.join(schema.names)}.")
            if "binary" not in str(kind := schema.field("image").type):
                raise DgscaleError(f"The images in {file} are {kind}, not bytes. For a table of paths, use a CSV file.")
            columns = [name for name in ("label", "domain", "split") if name in schema.names]
            return reader.metadata, reader.read(columns, use_threads=False)
    except (OSError, pa.ArrowException) as error:
        raise DgscaleError(f"{file} is cut short or is not Parquet ({summary(error)}). Download it again.") from error


def _from_path(path: Path) -> tuple[str | None, int]:
    """The domain and the split that a file's name and folders give, as in photo/train-00000-of-00002.parquet."""
    levels = [re.split("[-_]", level) for level in (*path.parent.parts, re.sub(r"-\d.*", "", path.stem))]
    split = next((SPLIT_WORDS[fold(word)] for words in levels for word in words if fold(word) in SPLIT_WORDS), 0)
    names = (
        "_".join(word for word in words if fold(word) not in {*SPLIT_WORDS, "data", "default"}) for words in levels
    )
    return next((name for name in names if name and not name.isdecimal()), None), split


def read_parquet(origin: Path, files: list[Path]) -> Catalog:
    """Columns give the domain and the split, or else the file's path does. One split alone is no official split."""
    root = origin if origin.is_dir() else origin.parent
    if origin.is_dir():
        _require_whole(files)
    groups, labels, domains, splits = [], [], [], []
    for file in files:
        (footer, table), (domain, split) = _read_file(file), _from_path(file.relative_to(root))
        groups += [(file, footer, number) for number in range(footer.num_row_groups)]
        labels += _names(file, table, "label")
        domains += (
            _names(file, table, "domain") if "domain" in table.column_names else [domain or root.name] * len(table)
        )
        if "split" in table.column_names:
            splits += [split_bit(word, file) for word in _names(file, table, "split")]
        else:
            splits += [split] * len(table)
    if not labels:
        raise DgscaleError(f"There are no images in {origin}: its Parquet files have no rows.")
    splits = splits if len(set(splits)) > 1 else [0] * len(splits)
    return Catalog.from_names(origin, ParquetImages(root, groups), labels, domains, splits)
