"""From a path to a catalog, whichever way the data is kept."""

import os
from pathlib import Path

from dgscale.data import table
from dgscale.data.catalog import Catalog
from dgscale.data.folders import read_folders
from dgscale.data.lists import find_lists, read_lists
from dgscale.data.pack import is_pack, read_pack
from dgscale.data.parquet import find_parquet, read_parquet
from dgscale.errors import DgscaleError, suggest


def open_data(path: str | Path) -> Catalog:
    """A pack, a CSV file, Parquet files, a folder with split lists, or plain folders: the first that `path` is."""
    origin = Path(os.path.abspath(Path(path).expanduser()))  # noqa: PTH100 (resolving links would rename a domain)
    if not origin.exists():
        beside = (entry.name for entry in origin.parent.glob("*/"))
        raise DgscaleError(f"{path}: no such file or folder.{suggest(origin.name, beside)}")
    if is_pack(origin):
        return read_pack(origin)
    if origin.is_file() and origin.suffix.lower() in table.SUFFIXES:
        return table.read_table(origin)
    if files := find_parquet(origin):
        return read_parquet(origin, files)
    if files := find_lists(origin):
        return read_lists(origin, files)
    return read_folders(origin)
