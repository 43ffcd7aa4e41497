"""Writes that leave the old file or the whole new one, whenever the process dies."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from dgscale.errors import DgscaleError, summary

PARTIAL = ".partial"
_LOCK_WAIT = 8  # Seconds. A killed job's loader workers take up to 5 to notice, and hold its lock until then.


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Turn the system's refusal to write `path` into a message."""
    try:
        yield
    except OSError as error:
        raise DgscaleError(
            f"Cannot write {path}: {summary(error)}. What was saved before is intact. "
            "Check the path, its permissions and the free space, then run the same command again."
        ) from error


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a scratch path that becomes `path` if the block ends without an exception."""
    scratch = path.with_name(f".{path.name}.{os.getpid()}{PARTIAL}")
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield scratch
            with scratch.open("rb+") as file:
                os.fsync(file.fileno())
            scratch.replace(path)
        finally:
            scratch.unlink(missing_ok=True)


@contextmanager
def holding(folder: Path, refusal: str) -> Iterator[None]:
    """Create `folder` and hold it against other processes. The system frees the lock when its holder dies."""
    lock = FileLock(folder / ".lock", timeout=_LOCK_WAIT)
    with writing(folder):
        folder.mkdir(parents=True, exist_ok=True)
        try:
            lock.acquire()
        except Timeout:
            raise DgscaleError(refusal) from None
    try:
        yield
    finally:
        lock.release()


def write_atomic(path: Path, content: str | bytes) -> None:
    with replacing(path) as scratch:
        scratch.write_bytes(content.encode() if isinstance(content, str) else content)
