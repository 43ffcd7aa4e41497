import csv
import io
import json
import shutil
from pathlib import Path

import onnx
import pytest

from tests.support import python, result


def lines(outcome):
    return [json.loads(line) for line in outcome.out.splitlines()]


def share_right(rows):
    return sum(row["label"] == Path(row["path"]).parent.name for row in rows) / len(rows)


def test_predict_and_eval_agree_with_the_run(trained, shapes, dgscale):
    report, model = result(trained), trained / "model.onnx"
    assert (
        share_right(lines(dgscale("predict", model, shapes / "sketch", "--format", "jsonl")))
        == report["target_accuracy"]["sketch"]
    )
    for source, data in ((trained, [shapes, "--domains", "sketch"]), (model, [shapes / "sketch"])):
        scores = json.loads(dgscale("eval", source, "--data", *data, "--format", "json").out)
        assert (scores["accuracy"], scores["per_class"]) == (report["target_accuracy"], report["target_per_class"])
    assert f"{report['target_accuracy']['sketch']:.2%}" in dgscale("eval", model, "--data", shapes).out.splitlines()[-2]


def test_hub_weights_on_real_photos_are_served_as_they_were_measured(real_data, dgscale):
    data = real_data / "pacs/images"
    flags = ["--preset", "pacs-small", "--steps", "30", "--batch-size", "24", "--warmup-steps", "3", "--method", "erm"]
    assert (
        dgscale("train", *flags, "--data", data, "--sources", "cartoon", "--target", "photo", "--out", "run").status
        == 0
    )
    dgscale("export", "--onnx", "run")
    rows = lines(dgscale("predict", "model.onnx", data / "photo", "--format", "jsonl"))
    assert len(rows) == 1670 and share_right(rows) == result("run")["target_accuracy"]["photo"] > 0.35


def test_eval_matches_classes_by_name(trained, shapes, dgscale):
    shutil.copytree(shapes / "sketch/star", "mine/STAR")
    shutil.copytree(shapes / "sketch/star", "mine/aardvark")
    outcome = dgscale("eval", trained / "model.onnx", "--data", "mine", "--format", "json")
    star = result(trained)["target_per_class"]["sketch"]["star"]
    assert json.loads(outcome.out)["per_class"] == {"mine": {"aardvark": 0, "STAR": star}} and "aardvark" in outcome.err
    dgscale("eval", trained, "--data", "mine/aardvark").refused("No class", "dgscale predict")


def test_predict_keeps_the_order_and_reports_bad_files(trained, shapes, dgscale):
    Path("junk.jpg").write_text("no")
    paths = [shapes / "neon/star/003.png", "junk.jpg", shapes / "flat/cross", "gone.png"]
    words = ["predict", trained / "model.onnx", *paths, "--format", "jsonl", "--top-k", "9"]
    outcome = dgscale(*words)
    rows = lines(outcome)
    assert outcome.status == 1 and [Path(row["path"]).name for row in rows[:3]] == ["003.png", "junk.jpg", "000.png"]
    assert ["error" in row for row in rows] == [False, True] + 5 * [False] + [True]
    shares = [each["confidence"] for each in rows[0]["top"]]
    assert (
        shares == sorted(shares, reverse=True)
        and sum(shares) == pytest.approx(1)
        and shares[0] == rows[0]["confidence"]
    )
    single = lines(dgscale(*words, "--batch-size", "1"))
    assert [row.get("confidence", 0) for row in single] == pytest.approx(
        [row.get("confidence", 0) for row in rows], abs=1e-5
    )


def test_names_stay_text(trained, shapes, dgscale):
    names = ["=1+1.png", 'a,"b"\n\x1b[31m.png']
    for name in names:
        shutil.copy(shapes / "flat/star/000.png", name)
    table = dgscale("predict", trained / "model.onnx", *names, "--format", "csv", "--top-k", "2").out
    rows = list(csv.DictReader(io.StringIO(table)))
    assert [row["path"] for row in rows] == ["'=1+1.png", names[1]] and rows[0]["label_2"] != rows[0]["label"]
    shown = dgscale("predict", trained / "model.onnx", *names).out
    assert len(shown.splitlines()) == 3 and "\x1b" not in shown


def test_a_wrong_model_file_gives_a_message(trained, shapes, dgscale):
    model = onnx.load(trained / "model.onnx")
    del model.metadata_props[:]
    onnx.save(model, "foreign.onnx")
    Path("cut.onnx").write_bytes(model.SerializeToString()[:999])
    for name, phrase in (
        ("foreign.onnx", "no dgscale model card"),
        ("cut.onnx", "damaged"),
        ("no.onnx", "no model file"),
    ):
        dgscale("predict", name, shapes).refused(phrase)


@pytest.mark.parametrize(
    "words",
    [
        "--help",
        *(f"{command} --help" for command in ("train", "export", "predict", "eval", "demo", "data pack")),
        "predict {model} {shapes}/flat",
        "eval {model} --data {shapes}/flat",
    ],
)
def test_torch_is_not_imported(words, trained, shapes):
    outcome = python(
        "-X", "importtime", "-m", "dgscale", *words.format(model=trained / "model.onnx", shapes=shapes).split()
    )
    imported = {line.rpartition("|")[2].strip() for line in outcome.err.splitlines()}
    assert outcome.status == 0 and outcome.out and "dgscale.cli" in imported and "torch" not in imported


def test_method_help_lists_the_options(dgscale, capsys):
    with pytest.raises(SystemExit):
        dgscale("train", "--method", "safs", "--method.help")
    assert "--method.edge-weight" in capsys.readouterr().out
