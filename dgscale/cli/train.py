"""dgscale train"""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from dgscale.config import TrainConfig, merge, preset_names, read_preset, read_settings
from dgscale.flags import Parser
from dgscale.names import printable
from dgscale.runs import Run

_METHOD = "--method."


def build_parser(prog: str = "dgscale train") -> Parser:
    parser = Parser(
        prog,
        "Train a classifier on source domains, select its weights on held-out source images, then score the target "
        "domains. The same command resumes. Flags override --config, which overrides --preset.",
        usage="%(prog)s [--data PATH] [--target NAME ...] [--method NAME] [FLAGS]",
    )
    parser.add_argument("--preset", type=str, metavar="NAME", help=f"One of {', '.join(preset_names())}.")
    parser.add_argument(
        "--config", type=str, metavar="FILE", help="A YAML file of settings, such as a run's config.yaml."
    )
    parser.add_argument("--local-rank", type=int, metavar="N", help="Ignored. Some launchers pass it.")
    parser.add_fields(TrainConfig)
    return parser


def _take_method_options(words: Sequence[str]) -> tuple[list[str], dict[str, Any]]:
    """Split off `--method.NAME VALUE...`. Their types are known only once the method, and so torch, is imported."""
    rest: list[str] = []
    options: dict[str, list[str]] = {}
    values = rest
    for word in words:
        if word.startswith(_METHOD):
            name, equals, value = word.removeprefix(_METHOD).partition("=")
            values = options[name.replace("-", "_")] = [value] if equals else []
        else:
            values = rest if word.startswith("--") or word == "-h" else values
            values.append(word)
    return rest, {name: given if len(given) > 1 else given[0] if given else "true" for name, given in options.items()}


def read_config(words: Sequence[str], prog: str = "dgscale train") -> TrainConfig:
    words, options = _take_method_options(words)
    flags: dict[str, Any] = build_parser(prog).read(words, defaults=False).as_dict() | {"method_options": options}
    flags.pop("local_rank", None)
    preset, file = flags.pop("preset", None), flags.pop("config", None)
    layers = [read_preset(preset) if preset else {}, read_settings(Path(file).expanduser()) if file else {}, flags]
    if merge(*layers).data is None:
        demo = read_preset("demo")
        if any(layer.get("sources") for layer in layers):
            del demo["target"]
        layers.insert(0, demo)
    config = merge(*layers)
    if "help" in options:
        from dgscale.methods import find_method

        parser = Parser(f"{prog} --method {config.method}", usage="%(prog)s [--method.NAME VALUE ...]", add_help=False)
        parser.add_fields(find_method(config.method).Options, "method.")
        parser.print_help()
        raise SystemExit(0)
    return config


def print_result(run: Run, result: dict[str, Any]) -> None:
    how = "best on source validation" if result["selection"] == "source-val" else "last"
    rows = [("run", str(run.path)), ("weights", f"step {result['selected_step']} ({how})")]
    if result["source_val_accuracy"] is not None:
        rows.append(
            ("source validation", f"{result['source_val_accuracy']:.2%} of {result['source_val_images']} images")
        )
    for domain, accuracy in result["target_accuracy"].items():
        note = f", {count} of them unreadable" if (count := result["target_unreadable"].get(domain)) else ""
        rows.append((f"target {domain}", f"{accuracy:.2%} of {result['target_images'][domain]} images{note}"))
    width = max(len(name) for name, _ in rows)
    for name, value in rows:
        print(printable(f"{name:{width}}  {value}"))


def main(words: Sequence[str]) -> None:
    config = read_config(words)
    from dgscale.train.run import train

    run, result = train(config)
    if int(os.environ.get("RANK", 0)) == 0:
        print_result(run, result)
