import json
import pickle
import shutil
import unicodedata
from itertools import product
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from dgscale.data.catalog import TEST, TRAIN
from dgscale.data.discover import open_data
from dgscale.data.splits import split_data
from dgscale.errors import DgscaleError
from tests.data.layouts import contents, picture, write, write_parquet
from tests.support import python, result

# DomainNet has a class called `train`.
IMAGES = [
    (domain, label, split, picture(number))
    for number, (domain, label, split) in enumerate(
        product(["Art", "Real World"], ["café", "train"], ["train", "val", "test"])
    )
]
SPLIT, UNSPLIT = sorted(IMAGES), sorted((domain, label, "", image) for domain, label, _, image in IMAGES)


def lay_out(pattern):
    for number, (domain, label, split, image) in enumerate(IMAGES):
        word = split.replace("val", "crossval")
        write(Path("data", pattern.format(domain=domain, label=label, split=split, word=word), f"{number}.PNG"), image)


def list_lines(domain, split):
    rows = [(number, row[1]) for number, row in enumerate(IMAGES) if (row[0], row[2]) == (domain, split)]
    return [f"{domain}/{label}/{number}.PNG {int(label == 'café')}" for number, label in rows]


@pytest.mark.parametrize(
    "pattern",
    [
        "{domain}/{label}",
        "kfold/{domain}/{label}",
        "PACS/kfold/{domain}/{label}",
        "{domain}/images/{label}",
        "{domain}/{split}/{label}",
        "VLCS/{domain}/{word}/{label}",
        "{split}/{domain}/{label}",
    ],
)
def test_folder_layouts(pattern):
    lay_out(pattern)
    for junk in (".DS_Store", "Thumbs.db", "._0.PNG", ".ipynb_checkpoints/0-checkpoint.png", "__MACOSX/a/b/0.png"):
        for folder in ("data", next(Path("data").rglob("0.PNG")).parent):
            write(Path(folder, junk), b"junk")
    catalog = open_data("data")
    assert contents(catalog) == (SPLIT if "{split}" in pattern or "{word}" in pattern else UNSPLIT)
    assert catalog.domain_names == ("Art", "Real World")


def test_a_full_folder_does_not_repeat_images_and_domains_may_differ_in_depth():
    lay_out("{domain}/{word}/{label}")
    shutil.copytree("data/Art/train", "data/Art/full")
    write("data/plain/café/0.png", picture(99))
    assert contents(open_data("data")) == sorted([*SPLIT, ("plain", "café", "", picture(99))])
    assert contents(open_data("data/Art")) == [row for row in SPLIT if row[0] == "Art"]


@pytest.mark.parametrize(
    ("images", "lists"),
    [
        ("", "{domain}_{split}.txt"),
        ("", "splits/{domain}_{split}.txt"),
        ("images/", "splits/{domain}_{split}_kfold.txt"),
    ],
)
@pytest.mark.parametrize(
    "save",
    [
        lambda lines: "\n".join(lines),
        lambda lines: "".join(f"./{line} \r\n\r\n" for line in reversed(lines)).replace("/", "\\").encode("utf-8-sig"),
        lambda lines: "\r\n".join("\t".join(line.rsplit(" ", 1)) for line in lines).encode("utf-16"),
        lambda lines: unicodedata.normalize("NFD", "\r".join(lines).lower()),
    ],
    ids=["clean", "notepad", "powershell", "mac"],
)
def test_split_lists_however_they_were_saved(images, lists, save):
    lay_out(images + "{domain}/{label}")
    write(f"data/{images}Art/café/left-out.png", picture(99))
    for domain, split in product(["Art", "Real World"], ["train", "val", "test"]):
        write(Path("data", lists.format(domain=domain, split=split)), save(list_lines(domain, split)))
    assert contents(open_data("data")) == SPLIT


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a/x/0.png 0\na/x/1.png", "line 2: expected an image's path, a space and a number"),
        ("a/x/0.png 0\na/y/0.png 1\na/x/1.png 1", "line 3.*label 1, but line 1"),
        ("a/x/0.png 0\na/café/1.png 1".encode("cp1252"), "line 2.*Save the file as UTF-8"),
        ("", "name no images"),
    ],
)
def test_a_bad_list_names_the_line(text, message):
    write("data/a_train.txt", text)
    with pytest.raises(DgscaleError, match=message):
        open_data("data")


def csv_text(header="path,label,domain,split", line="{path},{label},{domain},{split}", end="\n"):
    rows = [
        line.format(path=f"{domain}/{label}/{number}.PNG", label=label, domain=domain, split=split, n=number)
        for number, (domain, label, split, _) in enumerate(IMAGES)
    ]
    return end.join([header, *rows, ""])


@pytest.mark.parametrize(
    "text",
    [
        csv_text(),
        csv_text(end="\r\n").replace("/", "\\").encode("utf-8-sig"),
        "sep=;\nMy photos;;;\n;;;\n" + csv_text().replace(",", ";") + ";;;\n",
        csv_text().replace(",", "\t").encode("utf-16"),
        csv_text(",Domain, File Name ,Class,notes,Split", '{n},"{domain}", {path} , "{label}","a, b",{split}'),
    ],
    ids=["clean", "excel", "semicolons", "unicode-text", "pandas"],
)
def test_a_csv_however_it_was_saved(text):
    lay_out("{domain}/{label}")
    write("data/index.csv", text)
    assert contents(open_data("data/index.csv")) == SPLIT


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a.png,cat,web", "no header"),
        ("path,label,domain\n\na.png,,web", "line 3: the label is empty"),
        ("path,label,domain\na,b.png,cat,web", "line 2: there are more cells"),
        ("path,label,split\na.png,cat,trian", "line 2: unknown split 'trian'. Did you mean train"),
        ("path,label", "no rows"),
    ],
)
def test_a_bad_csv_names_the_line(text, message):
    write("index.csv", text)
    with pytest.raises(DgscaleError, match=message):
        open_data("index.csv")


@pytest.mark.parametrize("number_domains", [False, True])
def test_hub_parquet(number_domains):
    for split, word in (("train", "train"), ("val", "validation"), ("test", "test")):
        rows = [(domain, label, image) for domain, label, its, image in IMAGES if its == split]
        write_parquet(f"hub/data/{word}-00000-of-00001.parquet", rows, number_domains)
    catalog = open_data("hub")
    assert contents(catalog) == SPLIT
    assert pickle.loads(pickle.dumps(catalog.store)).read(7) == catalog.store.read(7)
    assert catalog.store.name(7) == "data/train-00000-of-00001.parquet, row 3"
    assert not open_data("hub/data/train-00000-of-00001.parquet").splits.any()
    write("hub/data/test-00000-of-00001.parquet", Path("hub/data/test-00000-of-00001.parquet").read_bytes()[:-20])
    with pytest.raises(DgscaleError, match=r"test-00000.*cut short"):
        open_data("hub")


def test_accents_survive_an_ascii_locale():
    lay_out("{domain}/{label}")
    write("data/index.csv", csv_text())
    outcome = python(
        "-m", "dgscale", "data", "inspect", "data/index.csv", LC_ALL="C", PYTHONUTF8="0", PYTHONCOERCECLOCALE="0"
    )
    assert (outcome.status, outcome.err) == (0, "") and "caf\\xe9" in outcome.out


def test_every_form_trains_to_the_same_weights(shapes, tiny, dgscale):
    files = sorted(shapes.rglob("*.png"))
    write("index.csv", "path,label,domain\n" + "".join(f"{f},{f.parts[-2]},{f.parts[-3]}\n" for f in reversed(files)))
    write_parquet("hub/train.parquet", [(f.parts[-3], f.parts[-2], f.read_bytes()) for f in files])
    dgscale("data", "pack", "hub", "--out", "pack")
    for number, data in enumerate((shapes, "index.csv", "hub", "pack")):
        assert (
            dgscale("train", *tiny, "--data", data, "--workers", number % 2 + (data == "hub"), "--out", number).status
            == 0
        )
        assert Path(f"{number}/model.safetensors").read_bytes() == Path("0/model.safetensors").read_bytes()


def test_pacs_lists_give_the_published_sizes(real_data):
    catalog = open_data(real_data / "pacs")
    split = split_data(catalog, (), ["sketch"], 0.2, 0)
    assert np.bincount(catalog.domains).tolist() == [2048, 2344, 1670, 3929] and len(split.target) == 3929
    assert np.bincount(split.domains[split.train]).tolist() == [1840, 2107, 1499]
    assert np.bincount(split.domains[split.val]).tolist() == [208, 237, 171]
    assert catalog.store.read(0) and split.classes[0] == "dog"
    assert not open_data(real_data / "pacs/images").splits.any()
    other = split_data(catalog, (), ["sketch"], 0.2, 0, "domainbed")
    assert (len(other.val), len(other.target)) == pytest.approx((0.2 * 6062, 0.8 * 3929), abs=5)
    assert len(other.train) + len(other.val) == 6062


def test_domainnet_label_ids_end_up_under_the_right_names(real_data):
    folder = real_data / "domainnet-lists"
    catalog = open_data(folder)
    ours = {catalog.store.name(row): catalog.class_names[label] for row, label in enumerate(catalog.labels)}
    names = {}
    for file in folder.glob("*.txt"):
        for line in file.read_text().splitlines():
            path, number = line.split()
            assert names.setdefault(int(number), ours[path]) == ours[path] == path.split("/")[1]
    assert len(set(names.values())) == len(catalog.class_names) == 345 and names[0] == "aircraft_carrier"
    assert (len(catalog.rows_of([0], TRAIN)), len(catalog.rows_of([0], TEST))) == (33_525, 14_604)

    split = split_data(catalog, ["clipart", "painting"], ["real"], 0.2, 0)
    assert (len(split.train), len(split.val), len(split.target)) == (33_525 + 50_416, 14_604 + 21_850, 52_041)
    assert not any(split.classes[label] == names[327] for domain, label in split.cells() if domain == 1)
    assert len(split_data(catalog, ["clipart", "painting"], ["real"], 0.2, 0, val_limit=100).val) == 200
    with pytest.raises(DgscaleError, match="'quickdraw' has official splits but none for training"):
        split_data(catalog, (), ["real"], 0.2, 0)


def test_eval_scores_the_split_that_training_did(shapes, tiny, dgscale):
    for file in shapes.rglob("*.png"):
        write(
            Path("data", file.parts[-3], "test" if file.stem > "002" else "train", *file.parts[-2:]), file.read_bytes()
        )
    dgscale("train", *tiny, "--data", "data", "--out", "run")
    report, words = result("run"), ["eval", "run", "--data", "data", "--domains", "sketch", "--format", "json"]
    assert (report["train_images"], report["source_val_images"], report["target_images"]) == (45, 30, {"sketch": 10})
    assert json.loads(dgscale(*words).out)["per_class"] == report["target_per_class"]
    assert json.loads(dgscale(*words, "--split", "all").out)["images"] == {"sketch": 25}
    dgscale(*words, "--split", "val").refused("no official val split")


@pytest.mark.parametrize(
    ("folders", "domains", "warning"),
    [
        (["train/cat", "train/dog", "test"], ["data"], "Left out 9 images"),
        (["a/cat", "b/dog", "unlabelled"], ["a", "b"], "Left out 9 images"),
        (["train/cat", "val/dog", "extra/cat"], ["extra", "train", "val"], "'val' is read as a domain"),
    ],
)
def test_a_pile_of_other_images_is_not_misread_in_silence(folders, domains, warning, dgscale):
    for folder, count in zip(folders, (1, 1, 9), strict=True):
        for number in range(count):
            write(f"data/{folder}/{number}.png", picture(number))
    outcome = dgscale("data", "inspect", "data", "--quick", "--format", "json")
    report = json.loads(outcome.out)
    assert (report["classes"], list(report["domains"])) == (["cat", "dog"], domains) and warning in outcome.err


def test_runs_packs_and_notes_inside_the_data_are_not_domains(shapes, tiny, dgscale):
    write(Path(shutil.copytree(shapes, "data"), "docs/notes.md"), "mine")
    for _ in range(2):
        assert dgscale("train", *tiny, "--data", "data", "--out", "data/runs/a").status == 0
        assert dgscale("data", "pack", "data", "--out", "data/pack").status == 0


def test_a_file_listed_in_two_domains_is_refused():
    for domain in ("a", "all"):
        write(f"data/{domain}_train.txt", "a/cat/0.png 0")
    with pytest.raises(DgscaleError, match="in two domains, 'a' and 'all'"):
        open_data("data")


def test_lists_without_class_folders_use_their_numbers():
    write("data/a_train.txt", "a/train/0.png 0\na/train/1.png 1")
    write("data/a_test.txt", "a/test/2.png 1")
    assert open_data("data").class_names == ("0", "1")


def test_a_csv_finds_an_images_folder_or_says_where_it_looked(dgscale):
    write("labels.csv", "filename,class\n0.png,cat")
    dgscale("data", "pack", "labels.csv", "--out", "pack").refused("No image could be read")
    assert str(Path("0.png").absolute()) in dgscale("data", "inspect", "labels.csv").err
    write("images/0.png", picture(0))
    assert contents(open_data("labels.csv")) == [("labels", "cat", "", picture(0))]


@pytest.mark.parametrize("pattern", ["{}.parquet", "{}/train-00000-of-00001.parquet", "data/{}_train-0.parquet"])
def test_parquet_domains_from_paths_and_splits_from_a_column(pattern):
    for domain in ("Art", "Real World"):
        _, labels, splits, images = zip(*(row for row in IMAGES if row[0] == domain), strict=True)
        write(path := Path("hub", pattern.format(domain)), b"")
        pq.write_table(pa.table({"image": images, "label": labels, "split": splits}), path)
    pq.write_table(pa.table({"note": ["not images"]}), "hub/meta.parquet")
    assert contents(open_data("hub")) == SPLIT


def test_parquet_with_a_part_missing_or_paths_for_images_is_refused():
    write_parquet("hub/train-00000-of-00003.parquet", [("a", "cat", picture(0))])
    pq.write_table(pa.table({"image": ["0.png"], "label": ["cat"]}), "paths.parquet")
    for path, message in (("hub", "1 of the 3 'train' files"), ("paths.parquet", "use a CSV file")):
        with pytest.raises(DgscaleError, match=message):
            open_data(path)
