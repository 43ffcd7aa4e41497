"""dgscale demo"""

import shlex
from collections.abc import Sequence
from pathlib import Path

from dgscale.cli import export, predict, train
from dgscale.errors import DgscaleError


def _heading(title: str, *command: str) -> None:
    print(f"\n== {title}\n$ {shlex.join(['dgscale', *command])}", flush=True)


def main(words: Sequence[str]) -> int:
    """Takes the training flags, so `dgscale demo --weights none` runs with no network."""
    config = train.read_config(words, "dgscale demo")
    if config.data is not None:
        raise DgscaleError("The demo draws its own images. For yours, run `dgscale train --data PATH`.")
    from dgscale.data.synthetic import DEMO_DATA, SHAPES
    from dgscale.train.run import train as run_training

    _heading("1. Draw synthetic shapes in four styles, train on three and score the unseen one", "train", *words)
    run, result = run_training(config)
    train.print_result(run, result)

    model = str(run.path / "model.onnx")
    arguments = ["--onnx", str(run.path), "--out", model]
    _heading("2. Export the backbone and classifier", "export", *arguments)
    export.main(arguments)

    style = next(iter(result["target_accuracy"]), "sketch")
    arguments = [model, *(str(Path(DEMO_DATA, style, shape, "000.png")) for shape in SHAPES)]
    _heading("3. Predict with onnxruntime", "predict", *arguments)
    status = predict.main(arguments)
    print("\nThese images are synthetic. For your own: dgscale train --data FOLDER --target DOMAIN")
    return status
