"""dgscale predict"""

import csv
import json
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from dgscale.console import counting, log
from dgscale.errors import DgscaleError
from dgscale.flags import Parser
from dgscale.names import printable

if TYPE_CHECKING:
    from dgscale.infer import Prediction

Writer = Callable[["Prediction"], object]


def _table(classes: Sequence[str], top_k: int) -> Writer:
    """Columns of fixed width, with the path last, so that rows appear as they are made."""
    width = max(len(printable(name)) for name in (*classes, "label"))
    print(f"{'label':{width}}  confidence  " * top_k + "path")

    def write(prediction: "Prediction") -> None:
        answers = "".join(f"{printable(label):{width}}  {share:10.1%}  " for label, share in prediction.top)
        if prediction.error is None:
            print(answers + printable(prediction.path))
        else:
            print(f"{'error':{(width + 14) * top_k}}{printable(prediction.path)}: {prediction.error}")

    return write


def _jsonl(classes: Sequence[str], top_k: int) -> Writer:
    return lambda prediction: print(json.dumps(prediction.to_dict()))


def _cell(text: str) -> str:
    """A spreadsheet would run a cell that starts like a formula. A leading quote keeps it text."""
    return "'" + text if text.lstrip().startswith(("=", "+", "-", "@")) or text.startswith(("\t", "\r")) else text


def _csv(classes: Sequence[str], top_k: int) -> Writer:
    writer = csv.writer(sys.stdout, lineterminator="\n")
    runners_up = [f"{name}_{place}" for place in range(2, top_k + 1) for name in ("label", "confidence")]
    writer.writerow(["path", "label", "confidence", *runners_up, "error"])

    def write(prediction: "Prediction") -> None:
        answers = [cell for label, share in prediction.top for cell in (_cell(label), f"{share:.6f}")]
        writer.writerow([_cell(prediction.path), *(answers or [""] * 2 * top_k), prediction.error or ""])

    return write


def _find_files(paths: Sequence[str]) -> list[str]:
    from dgscale.images import walk_images

    files: list[str] = []
    for path in paths:
        found = list(walk_images(path)) if Path(path).is_dir() else [path]
        if not found:
            raise DgscaleError(f"There are no images in {path}.")
        files += found
    return files


def main(words: Sequence[str]) -> int:
    parser = Parser("dgscale predict", "Label images with an ONNX model. The status is 1 if any could not be read.")
    parser.add_argument("model", metavar="MODEL.onnx", help="A file written by dgscale export.")
    parser.add_argument("paths", nargs="+", metavar="PATH", help="Image files, or folders to search.")
    parser.add_argument("--top-k", type=int, default=1, metavar="K", help="How many classes to give for each image.")
    parser.add_choice("--format", Literal["table", "jsonl", "csv"], "table", "The output.")
    parser.add_argument("--batch-size", type=int, default=32, metavar="N", help="Images in each call of the model.")
    args = parser.read(words)
    if min(args.top_k, args.batch_size) < 1:
        raise DgscaleError("--top-k and --batch-size must be at least 1.")
    from dgscale.infer import Predictor

    predictor, files, failed = Predictor(args.model), _find_files(args.paths), 0
    classes = predictor.card.classes
    write = {"table": _table, "jsonl": _jsonl, "csv": _csv}[args.format](classes, min(args.top_k, len(classes)))
    # On a terminal the rows themselves show the progress.
    with counting("predicting", len(files), visible=not sys.stdout.isatty()) as advance:
        for prediction in predictor.predict(files, args.top_k, args.batch_size):
            write(prediction)
            failed += prediction.error is not None
            advance(1)
    if failed:
        log.warning(f"{failed} of {len(files)} files could not be read. Their rows say why.")
    return int(failed > 0)
