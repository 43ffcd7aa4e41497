"""Parquet files as the Hugging Face Hub publishes them, read in place."""

import json
import re
from collections import OrderedDict
from pathlib import Path
from threading import Lock
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from dgscale.data.catalog import SPLIT_WORDS, Catalog, Indices, stamp
from dgscale.errors import DgscaleError, summary
from dgscale.images import UnreadableImage, is_junk
from dgscale.names import fold

_CACHE_BYTES = 256 * 2**20


def find_parquet(origin: Path) -> list[Path]:
    """In the folder itself or, as in a Hub repository, in `data`, `default` or a split's folder."""
    if origin.is_file():
        return [origin] if origin.suffix == ".parquet" else []
    folders = [origin, *(origin / name for name in ("data", "default"))]
    folders += [folder / split for folder in folders for split in SPLIT_WORDS]
    return sorted(file for folder in folders for file in folder.glob("*.parquet") if not is_junk(file.name))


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


def read_parquet(origin: Path, files: list[Path]) -> Catalog:
    """A file's name or folder gives its split. If all have the same one, the data set has no official splits."""
    root = origin if origin.is_dir() else origin.parent
    groups, labels, domains, splits = [], [], [], []
    for file in files:
        try:
            with pq.ParquetFile(file) as reader:
                columns, footer = reader.schema_arrow.names, reader.metadata
                if missing := {"image", "label"} - set(columns):
                    raise DgscaleError(f"{file} has no '{min(missing)}' column. It has: {', '.join(columns)}.")
                table = reader.read([name for name in ("label", "domain") if name in columns], use_threads=False)
        except (OSError, pa.ArrowException) as error:
            raise DgscaleError(
                f"{file} is cut short or is not Parquet ({summary(error)}). Download it again."
            ) from error
        groups += [(file, footer, number) for number in range(footer.num_row_groups)]
        labels += _names(file, table, "label")
        domains += _names(file, table, "domain") if "domain" in columns else [origin.stem] * len(table)
        words = re.findall("[a-z]+", fold(file.relative_to(root).as_posix()))
        splits += [next((SPLIT_WORDS[word] for word in words if word in SPLIT_WORDS), 0)] * len(table)
    if not labels:
        raise DgscaleError(f"There are no images in {origin}: its Parquet files have no rows.")
    splits = splits if len(set(splits)) > 1 else [0] * len(splits)
    return Catalog.from_names(origin, ParquetImages(root, groups), labels, domains, splits)
