"""Hub weights, against a stand-in for the Hub on the loopback address."""

import hashlib
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import safetensors.torch
import timm

from tests.support import final_weights, python, torchrun


def test_a_node_downloads_once_and_then_needs_no_network(shapes, tmp_path):
    published = timm.create_model("test_resnet").state_dict()
    content, downloads = safetensors.torch.save(published), []

    class Hub(BaseHTTPRequestHandler):
        def do_HEAD(self):
            self.send_response(200 if self.path.endswith("model.safetensors") else 404)
            self.send_header("X-Repo-Commit", "a" * 40)
            self.send_header("ETag", f'"{hashlib.sha256(content).hexdigest()}"')
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()

        def do_GET(self):
            self.do_HEAD()
            if self.path.endswith("model.safetensors"):
                downloads.append(self.path)
                self.wfile.write(content)

    flags = [
        "-m",
        "dgscale.train",
        "--data",
        shapes,
        *"--backbone test_resnet --image-size 32 --steps 1 --lr 0".split(),
    ]
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        hub = {"HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}", "HF_HOME": str(tmp_path / "cache")}
        online = python(*torchrun(2), *flags, "--out", "online", **hub)
        server.shutdown()
    assert online.status == 0 and len(downloads) == 1, online.err
    offline = python(*flags, "--out", "offline", **hub)
    assert offline.status == 0, offline.err
    for run in ("online", "offline"):
        assert final_weights(run)["backbone.model.conv1.0.weight"].equal(published["conv1.0.weight"])
