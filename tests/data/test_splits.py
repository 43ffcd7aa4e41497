import shutil
import unicodedata
from pathlib import Path

import numpy as np
import pytest

from dgscale.data.discover import open_data
from dgscale.data.sampler import make_sampler
from dgscale.data.splits import split_data
from dgscale.errors import DgscaleError


def tree(counts, root="data"):
    for folder, count in counts.items():
        Path(root, folder).mkdir(parents=True)
        for number in range(count):
            Path(root, folder, f"{number}.jpg").touch()
    return open_data(root)


def names(split, rows):
    return [split.catalog.store.name(row) for row in rows]


def test_classes_match_by_name_and_junk_is_ignored():
    nfd = unicodedata.normalize("NFD", "café")
    catalog = tree(
        {"a/café": 1, "a/Dog": 2, f"b c/{nfd}": 3, "b c/dog/more": 1, "b c/ant": 1, "__MACOSX/a": 9, "a/.git": 9}
    )
    assert catalog.domain_names == ("a", "b c") and catalog.class_names == ("ant", "café", "Dog")
    assert np.bincount(catalog.labels).tolist() == [1, 4, 3]


def test_links_are_followed_but_not_in_circles():
    tree({"cat": 2, "dog": 1}, "elsewhere")
    tree({"a/cat": 1})
    Path("data/b").symlink_to(Path("elsewhere").resolve())
    Path("data/a/cat/up").symlink_to(Path("data").resolve())
    assert np.bincount(open_data("data").domains).tolist() == [1, 3]


@pytest.mark.parametrize(("path", "images"), [("sketch", 25), ("sketch/star", 5), ("sketch/star/000.png", 1)])
def test_any_level_of_the_tree_can_be_opened(shapes, path, images):
    catalog = open_data(shapes / path)
    assert catalog.domain_names == ("sketch",) and "star" in catalog.class_names and len(catalog.labels) == images


def test_a_tree_with_an_extra_level_is_not_misread():
    with pytest.raises(DgscaleError, match="unclear which folder"):
        tree({"x/a/b": 2, "x/c/d": 2, "y/a/b": 2})


def test_validation_is_seeded_stratified_and_apart_from_training():
    catalog = tree({"a/x": 20, "a/y": 10, "b/x": 5, "b/y": 1, "t/x": 3})
    split, again, other = (split_data(catalog, (), ["T"], 0.2, seed) for seed in (0, 0, 1))
    assert sorted(name[:3] for name in names(split, split.val)) == 4 * ["a/x"] + 2 * ["a/y"] + ["b/x"]
    assert sorted([*split.train, *split.val, *split.target]) == list(range(39))
    assert names(split, split.target) == ["t/x/0.jpg", "t/x/1.jpg", "t/x/2.jpg"]
    assert np.array_equal(split.val, again.val) and not np.array_equal(split.val, other.val)


def test_the_target_decides_nothing_about_the_sources():
    first = split_data(tree({"0/w": 3, "0/x": 3, "a/x": 20, "a/y": 10}), (), ["0"], 0.2, 0)
    shutil.rmtree("data/0")
    second = split_data(open_data("data"), (), (), 0.2, 0)
    assert first.classes == second.classes == ("x", "y")
    assert names(first, first.val) == names(second, second.val)
    assert np.array_equal(first.labels[first.train], second.labels[second.train])


def test_batches_are_balanced_and_each_pass_is_complete():
    split = split_data(tree({"a/x": 40, "b/y": 7, "c/x": 14}), (), (), 0, 0)
    sampler = make_sampler("balanced", split, 8, 0)
    batches = [sampler.rows(step) for step in range(1, 22)]
    assert all(sorted(np.bincount(split.domains[rows])) == [2, 3, 3] for rows in batches)
    stream = np.concatenate(batches)
    assert np.bincount(split.domains[stream]).tolist() == [56, 56, 56]
    passes = stream[split.domains[stream] == 1].reshape(8, 7)
    assert (np.sort(passes) == np.arange(40, 47)).all() and len(np.unique(passes, axis=0)) > 1
    assert np.array_equal(make_sampler("balanced", split, 8, 0).rows(17), batches[16])


def test_pooled_batches_see_each_image_once_a_pass():
    split = split_data(tree({"a/x": 20, "b/y": 4}), (), (), 0, 0)
    sampler = make_sampler("pooled", split, 8, 0)
    assert sorted(np.concatenate([sampler.rows(step) for step in (4, 5, 6)])) == list(range(24))


def test_the_class_aware_sampler_draws_each_class_from_several_domains():
    counts = {f"{domain}/{label:02}": 6 for domain in "abc" for label in range(20)}
    del counts["c/07"]
    split = split_data(tree(counts), (), (), 0, 0)
    sampler = make_sampler("class-aware", split, 12, 0, per_class=3)
    runs = np.concatenate([sampler.rows(step) for step in range(1, 31)]).reshape(-1, 3)
    for run in runs:
        (label,) = set(split.labels[run])
        assert len(set(split.domains[run])) == (2 if label == 7 else 3)
    assert set(runs.flatten()) == set(split.train) and set(np.bincount(split.labels[runs[:, 0]])) == {6}
    assert np.array_equal(make_sampler("class-aware", split, 12, 0, 3).rows(30), runs[-4:].flatten())
    assert len(make_sampler("class-aware", split, 13, 0, 3).rows(2)) == 13
