"""dgscale export"""

from collections.abc import Sequence
from pathlib import Path

from dgscale.console import log
from dgscale.flags import Parser
from dgscale.names import printable
from dgscale.runs import find_run


def main(words: Sequence[str]) -> None:
    parser = Parser("dgscale export", "Write a run's backbone and classifier as one ONNX file, checked against torch.")
    parser.add_argument("run", nargs="?", metavar="RUN", help="A run's folder. Default: the newest under runs/.")
    parser.add_argument("--onnx", action="store_true", default=None, help="The format. It is the only one.")
    parser.add_argument("--out", type=str, default="model.onnx", metavar="FILE", help="The file to write.")
    args = parser.read(words)
    run, out = find_run(args.run), Path(args.out).expanduser()
    log.info(f"Exporting {run.path}.")
    from dgscale.export import export_onnx

    gap = export_onnx(run, out)
    print(printable(f"Wrote {out} ({out.stat().st_size / 1e6:.1f} MB). Its logits are within {gap:.1e} of torch's."))
