"""Downloads through the real clients, from a server on the loopback address."""

import hashlib
import io
import json
import tarfile
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from dgscale.data.discover import open_data
from tests.data.layouts import picture, write_parquet
from tests.support import python

COMMIT = "c" * 40
DIGITS = {
    f"digits_dg/{domain}/{split}/{digit}/0.png": picture(digit)
    for domain in ("mnist", "mnist_m", "svhn", "syn")
    for split in ("train", "val")
    for digit in range(10)
}


@pytest.fixture
def server(monkeypatch):
    """Serves `server.files`, and the Hub's routes for the Parquet ones. `server.fault` spoils the last file."""

    class Handler(BaseHTTPRequestHandler):
        def log_message(self, *_):
            pass

        def body(self):
            path, files = self.path.partition("?")[0], self.server.files
            listing = [
                {"type": "file", "path": n, "size": len(c), "oid": hashlib.sha1(c).hexdigest()}
                for n, c in files.items()
            ]
            if "/tree/" in path:
                return json.dumps(listing).encode()
            if path.startswith("/api/"):
                return json.dumps({"id": "a/b", "sha": COMMIT, "siblings": [{"rfilename": n} for n in files]}).encode()
            return next((content for name, content in files.items() if path.endswith(name)), b"")

        def spoiled(self, fault):
            return self.server.fault == fault and self.path.endswith(max(self.server.files))

        def do_HEAD(self):
            self.send_response(403 if self.spoiled("403") else 200)
            self.send_header("X-Repo-Commit", COMMIT)
            self.send_header("ETag", f'"{hashlib.sha1(self.body()).hexdigest()}"')
            self.send_header("Content-Length", str(len(self.body())))
            self.end_headers()

        def do_GET(self):
            self.do_HEAD()
            self.wfile.write(self.body()[: 100 if self.spoiled("cut") else None])

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as running:
        running.url, running.fault = f"http://127.0.0.1:{running.server_port}", None
        threading.Thread(target=running.serve_forever, daemon=True).start()
        yield running
        running.shutdown()


def zipped(files):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def tarred(files, link=None):
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w:gz") as archive:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
        if link:
            member = tarfile.TarInfo("link")
            member.type, member.linkname = tarfile.SYMTYPE, link
            archive.addfile(member)
    return buffer.getvalue()


@pytest.mark.parametrize("archive", [zipped, tarred])
def test_an_archive_is_fetched_checked_and_credited(archive, server, dgscale):
    server.files = {"archive": archive(DIGITS)}
    outcome = dgscale("data", "fetch", "digits-dg", "--url", f"{server.url}/archive")
    assert outcome.status == 0 and all(part in outcome.out for part in ("Terms:", "Zhou", "80 images in 10 classes"))
    assert [path.name for path in Path("data").iterdir()] == ["digits-dg"] and open_data("data/digits-dg").splits.all()
    server.files = {"archive": b""}
    assert "only checked" in dgscale("data", "fetch", "digits-dg", "--url", f"{server.url}/archive").err


@pytest.mark.parametrize(
    ("content", "fault", "phrase"),
    [
        (b"<!DOCTYPE html><html>Quota exceeded</html>", None, "a web page in place of the archive"),
        (zipped(DIGITS), "403", "403"),
        (zipped(DIGITS), "cut", "Cannot fetch"),
        (zipped(DIGITS)[:5000], None, "cut short"),
        (tarred(DIGITS)[:2000], None, "Cannot fetch"),
        (zipped(DIGITS | {"../../../escaped.png": b"x"}), None, "outside its folder"),
        (tarred(DIGITS | {"../../../escaped.png": b"x"}), None, "outside its folder"),
        (tarred(DIGITS, link="../../.."), None, "unsafe"),
        (zipped({"readme.txt": b"x"}), None, "no images"),
    ],
    ids=["page", "403", "cut", "half-zip", "half-tar", "zip-escape", "tar-escape", "tar-link", "empty"],
)
def test_a_bad_download_gives_the_manual_route_and_leaves_nothing(content, fault, phrase, server, dgscale):
    server.files, server.fault = {"archive": content}, fault
    dgscale("data", "fetch", "digits-dg", "--url", f"{server.url}/archive").refused(
        phrase, "by hand", "drive.google.com"
    )
    assert list(Path().rglob("*")) == [Path("data")]


def test_wrong_counts_are_an_error_that_keeps_the_download(server, dgscale):
    server.files = {"archive": zipped(DIGITS)}
    dgscale("data", "fetch", "vlcs", "--url", f"{server.url}/archive").refused(
        "10,729", "80 images", "kept in data/vlcs"
    )
    assert len(open_data("data/vlcs").labels) == 80
    dgscale("data", "fetch", "office-home").refused("Did you mean officehome")


def test_parquet_comes_through_the_hubs_client(server, tmp_path):
    domains, image, server.files = ["photo", "art_painting", "cartoon", "sketch"], picture(0, 1), {}
    rows = [(domains[number % 4], str(number % 7), image) for number in range(9991)]
    for number, part in enumerate((rows[:9000], rows[9000:])):
        write_parquet("part.parquet", part)
        server.files[f"data/train-0000{number}-of-00002.parquet"] = Path("part.parquet").read_bytes()
    command, hub = (
        ["-m", "dgscale", "data", "fetch", "pacs"],
        {"HF_ENDPOINT": server.url, "HF_HOME": str(tmp_path / "cache")},
    )
    for server.fault in ("403", "cut"):
        python(*command, **hub).refused("Cannot fetch PACS", "huggingface.co/datasets/flwrlabs/pacs")
        assert not any(Path("data").iterdir())
    python(*command, **hub, HF_HUB_OFFLINE="1").refused("Cannot fetch PACS")  # Half of it is in the cache by now.
    server.fault = None
    outcome = python(*command, **hub)
    assert outcome.status == 0 and "9,991 images in 7 classes" in outcome.out, outcome.err
