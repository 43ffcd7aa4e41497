"""dgscale eval"""

import dataclasses
import json
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from dgscale.cli.tables import print_table
from dgscale.console import counting, log
from dgscale.errors import DgscaleError
from dgscale.flags import Parser
from dgscale.names import fold
from dgscale.runs import find_run

if TYPE_CHECKING:
    from dgscale.card import ModelCard
    from dgscale.data.answers import Logits
    from dgscale.scores import Scores


def _open_model(path: Path) -> tuple["Logits", "ModelCard"]:
    if path.is_file() or path.suffix == ".onnx":
        from dgscale.infer import Predictor

        predictor = Predictor(path)
        return predictor.logits, predictor.card
    run = find_run(path)
    from dgscale.engine.group import choose_device
    from dgscale.nn.models import load_classifier
    from dgscale.train.evaluate import TorchModel

    model = TorchModel(load_classifier(run.model), choose_device())
    return model.logits, model.card


def _score(model: Path, data: str, domains: Sequence[str], split: str) -> "Scores":
    import numpy as np

    from dgscale.data.answers import answer_batches, score_rows, warn_unreadable
    from dgscale.data.catalog import SPLITS
    from dgscale.data.discover import open_data
    from dgscale.views import usable_cores

    catalog = open_data(data)
    chosen = catalog.find_domains(domains or catalog.domain_names)
    rows = catalog.test_rows(chosen) if split == "test" else catalog.rows_of(chosen, SPLITS.get(split))
    if not len(rows):
        raise DgscaleError(f"Those domains of {data} have no official {split} split. Leave --split out.")
    logits, card = _open_model(model)
    present, known = (
        [catalog.class_names[label] for label in np.unique(catalog.labels[rows])],
        set(map(fold, card.classes)),
    )
    strangers = [name for name in present if fold(name) not in known]
    if strangers == present:
        raise DgscaleError(
            f"No class in {data} (such as '{present[0]}') is one of the model's (such as '{card.classes[0]}'). "
            "An image's label is its folder's name; for images without labels, use `dgscale predict`."
        )
    if strangers:
        log.warning(f"The model lacks the classes {', '.join(strangers)}. Their images count as wrong answers.")
    answers = []
    with counting("scoring", len(rows)) as advance:
        for batch, unreadable in answer_batches(logits, card, catalog, rows, usable_cores()):
            answers.append(batch)
            warn_unreadable(unreadable)
            advance(len(batch))
    return score_rows(np.concatenate(answers), card.classes, catalog, rows)


def _print_table(scores: "Scores") -> None:
    """A column a domain; a row a class, then the totals."""
    domains = list(scores.accuracy)
    rows = []
    for name in sorted({name for figures in scores.per_class.values() for name in figures}, key=fold):
        rows.append([name, *(f"{each[name]:.2%}" if name in each else "-" for each in scores.per_class.values())])
    totals = [["accuracy", *(f"{scores.accuracy[domain]:.2%}" for domain in domains)]]
    totals.append(["images", *map(str, scores.images.values())])
    if any(scores.unreadable.values()):
        totals.append(["unreadable", *map(str, scores.unreadable.values())])
    print_table(["class", *domains], rows, totals)


def main(words: Sequence[str]) -> None:
    parser = Parser("dgscale eval", "Score a run or an ONNX model on labelled images, by domain and by class.")
    parser.add_argument("model", metavar="RUN|MODEL.onnx", help="A run's folder, or a file written by dgscale export.")
    parser.add_argument(
        "--data", type=str, required=True, metavar="PATH", help="As in training, or one class or image."
    )
    parser.add_argument("--domains", type=str, nargs="+", metavar="NAME", help="The domains to score. Default: all.")
    parser.add_choice(
        "--split",
        Literal["test", "val", "train", "all"],
        "test",
        "An official split. A domain without a test split is scored whole.",
    )
    parser.add_choice("--format", Literal["table", "json"], "table", "The output.")
    args = parser.read(words)
    scores = _score(Path(args.model).expanduser(), args.data, args.domains or (), args.split)
    if args.format == "json":
        print(json.dumps({**dataclasses.asdict(scores), "mean_accuracy": scores.mean_accuracy}, indent=2))
    else:
        _print_table(scores)
