import os
from pathlib import Path

import pytest
import torch

from dgscale.cli import main
from dgscale.data.synthetic import draw_shapes
from tests.support import TINY, Outcome

torch.set_num_threads(1)


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs a CUDA device")


@pytest.fixture(autouse=True)
def _isolated(request, tmp_path, monkeypatch):
    """Each test works in a folder of its own, and on the CPU unless it is marked otherwise."""
    monkeypatch.chdir(tmp_path)
    if not request.node.get_closest_marker("gpu"):
        monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")


@pytest.fixture(scope="session")
def real_data():
    path = os.environ.get("DGSCALE_TEST_DATA")
    if not path or not Path(path).is_dir():
        (pytest.fail if os.environ.get("CI") else pytest.skip)("DGSCALE_TEST_DATA does not name a folder")
    return Path(path).resolve()


@pytest.fixture(scope="session")
def shapes(tmp_path_factory):
    """4 styles x 5 shapes x 5 images. Tests that change it work on a copy."""
    return draw_shapes(tmp_path_factory.mktemp("data") / "shapes", per_class=5)


@pytest.fixture
def dgscale(capsys):
    """Run the command in this process."""

    def run(*words):
        capsys.readouterr()
        status = main([str(word) for word in words])
        return Outcome(status, *capsys.readouterr())

    return run


@pytest.fixture
def tiny(shapes):
    """Flags for a run of about a second. Later flags override them."""
    return ["--data", str(shapes), *TINY]


@pytest.fixture(scope="session")
def trained(shapes, tmp_path_factory):
    """A finished run that is right about some sketches and wrong about others, with its export inside."""
    run = tmp_path_factory.mktemp("trained") / "run"
    flags = ["--data", str(shapes), *TINY, "--steps", "30", "--augment", "crop-flip", "--lr", "3e-3", "--out", str(run)]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(torch.cuda, "is_available", lambda: False)
        assert main(["train", *flags]) == 0
        assert main(["export", "--onnx", str(run), "--out", str(run / "model.onnx")]) == 0
    return run
