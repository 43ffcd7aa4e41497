"""Downloading a published data set. Its folder appears only once all of it is there."""

import os
import shutil
import tarfile
import tempfile
import zipfile
import zlib
from pathlib import Path, PureWindowsPath

import gdown
from huggingface_hub import snapshot_download

from dgscale.console import quiet
from dgscale.data.benchmarks import Benchmark
from dgscale.data.discover import open_data
from dgscale.errors import DgscaleError, summary
from dgscale.files import PARTIAL, writing


def _from_hub(benchmark: Benchmark, folder: Path) -> None:
    """The Hub's cache keeps the files that an earlier attempt finished."""
    with quiet("huggingface_hub"):
        snapshot = Path(
            snapshot_download(
                str(benchmark.hub), repo_type="dataset", revision=benchmark.revision, allow_patterns="*.parquet"
            )
        )
    for file in snapshot.rglob("*.parquet"):
        (copy := folder / file.relative_to(snapshot)).parent.mkdir(parents=True, exist_ok=True)
        try:
            os.link(file.resolve(), copy)
        except OSError:  # The cache is on another disk.
            shutil.copyfile(file, copy)


def _check_members(members: list[tuple[str, int]], folder: Path) -> None:
    for name, _ in members:
        if (path := PureWindowsPath(name)).anchor or ".." in path.parts:  # It reads both kinds of slash.
            raise DgscaleError(f"the archive would write outside its folder, to {name}")
    if (size := sum(size for _, size in members)) > shutil.disk_usage(folder).free:
        raise DgscaleError(f"the archive unpacks to {size / 1e9:.1f} GB, which is more than the disk has free")


def unpack(archive: Path, folder: Path) -> None:
    try:
        if zipfile.is_zipfile(archive):
            with zipfile.ZipFile(archive) as zipped:
                _check_members([(member.filename, member.file_size) for member in zipped.infolist()], folder)
                zipped.extractall(folder)
        elif tarfile.is_tarfile(archive):
            with tarfile.open(archive) as tarred:
                _check_members([(member.name, member.size) for member in tarred], folder)
                tarred.extractall(folder, filter="data")
        else:
            with archive.open("rb") as file:
                is_page = b"<html" in file.read(2048).lower()
            raise DgscaleError(
                "the server sent a web page in place of the archive" if is_page else "the archive is cut short"
            )
    except (zipfile.BadZipFile, tarfile.TarError, EOFError, zlib.error) as error:
        raise DgscaleError(f"the archive is damaged or unsafe ({summary(error)})") from error


def fetch(benchmark: Benchmark, out: Path, url: str | None = None, show_progress: bool = False) -> None:
    """Download into the new folder `out`: from the data set's usual source, or the archive at `url`."""
    with writing(out):
        out.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(PARTIAL, f".{out.name}.", out.parent) as scratch:
            (folder := Path(scratch, out.name)).mkdir()
            try:
                if benchmark.hub and not url:
                    _from_hub(benchmark, folder)
                else:
                    archive = Path(scratch, ".archive")
                    gdown.download(url or benchmark.page, str(archive), quiet=not show_progress, use_cookies=False)
                    unpack(archive, folder)
                open_data(folder)  # With no connection, the Hub's client hands back whatever part is in its cache.
            except Exception as error:  # Each client raises its own kinds, and its HTTP library's.
                raise DgscaleError(
                    f"Cannot fetch {benchmark.title}: {summary(error)}. Nothing was written to {out}. "
                    f"To get it by hand, download it from {benchmark.page}, unpack any archive, and give that folder "
                    "to --data."
                ) from error
            folder.rename(out)
