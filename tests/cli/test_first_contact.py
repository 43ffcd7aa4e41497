import shutil
import subprocess
import sys
from pathlib import Path

from tests.support import ROOT, environment, python, result, torchrun


def test_the_demo_runs_from_a_wheel_outside_the_checkout():
    shutil.copytree(ROOT / "dgscale", "source/dgscale")
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, "source")
    assert python("-m", "pip", "install", "--no-deps", "--target", "site", "./source").status == 0
    shutil.rmtree("source")
    site = environment(PYTHONPATH=str(Path("site").resolve()))
    where = subprocess.check_output(
        [sys.executable, "-c", "import dgscale; print(dgscale.__file__)"], env=site, text=True
    )
    assert where.startswith(site["PYTHONPATH"])
    demo = subprocess.run(
        ["site/bin/dgscale", "demo", "--steps", "30", "--out", "run"], env=site, capture_output=True, text=True
    )
    assert demo.returncode == 0, demo.stderr
    assert "synthetic" in demo.stdout and "triangle/000.png" in demo.stdout
    assert result("run")["target_accuracy"]["sketch"] > 0.5  # Chance is 0.2.


def test_torchrun_then_export_need_no_data_or_run(dgscale):
    outcome = python(*torchrun(2), "-m", "dgscale.train", "--steps", "2")
    assert outcome.status == 0 and outcome.err.count("built-in demo set") == outcome.out.count("target sketch") == 1
    assert dgscale("export", "--onnx").status == 0 and Path("model.onnx").exists()
