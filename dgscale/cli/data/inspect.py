"""dgscale data inspect"""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

from dgscale.cli.tables import print_table
from dgscale.config import Augment, TrainConfig
from dgscale.console import counting, log
from dgscale.flags import Parser


def _report(path: str, quick: bool, sheet: str | None, view: TrainConfig) -> dict[str, Any]:
    from dgscale.data.audit import audit_images, audit_index, count_images
    from dgscale.data.augment import Recipe
    from dgscale.data.catalog import SPLITS
    from dgscale.data.discover import open_data
    from dgscale.data.sheet import draw_sheet
    from dgscale.views import usable_cores

    catalog = open_data(path)
    if sheet:
        draw_sheet(catalog, Recipe(view.augment, view.image_size), Path(sheet).expanduser())
        log.info(f"Drew {sheet}.")
    warnings = list(audit_index(catalog))
    if not quick:
        with counting("reading", len(catalog.labels)) as advance:
            warnings += audit_images(catalog, usable_cores(), advance)
    counts = dict(zip(catalog.domain_names, count_images(catalog).tolist(), strict=True))
    return {
        "classes": catalog.class_names,
        "domains": {domain: sum(row) for domain, row in counts.items()},
        "counts": {domain: dict(zip(catalog.class_names, row, strict=True)) for domain, row in counts.items()},
        "splits": {
            name: {domain: len(catalog.rows_of([number], bit)) for number, domain in enumerate(counts)}
            for name, bit in SPLITS.items()
            if (catalog.splits & bit).any()
        },
        "warnings": warnings,
    }


def main(words: Sequence[str]) -> None:
    parser = Parser("dgscale data inspect", "Count a data set's images by domain and class, and warn of its faults.")
    parser.add_argument("path", metavar="PATH", help="Anything that --data takes.")
    parser.add_choice("--format", Literal["table", "json"], "table", "The output.")
    parser.add_argument("--quick", action="store_true", default=None, help="Skip unreadable and identical images.")
    parser.add_argument("--sheet", type=str, metavar="FILE.png", help="Draw some images, augmented and as edges.")
    parser.add_choice("--augment", Augment, TrainConfig.augment, "The recipe that the sheet shows.")
    parser.add_argument("--image-size", type=int, default=TrainConfig.image_size, metavar="N", help="And its size.")
    args = parser.read(words)
    report = _report(args.path, args.quick, args.sheet, TrainConfig(augment=args.augment, image_size=args.image_size))
    if args.format == "json":
        print(json.dumps(report, indent=2))
        return

    def row(name: str, counts: list[int]) -> list[str]:
        return [name, *(f"{count:,}" for count in (*counts, sum(counts)))]

    classes = [row(name, [each[name] for each in report["counts"].values()]) for name in report["classes"]]
    totals = {"all": report["domains"]} | {f"official {name}": each for name, each in report["splits"].items()}
    print_table(
        ["class", *report["domains"], "all"], classes, [row(name, [*each.values()]) for name, each in totals.items()]
    )
    for warning in report["warnings"]:
        log.warning(warning)
