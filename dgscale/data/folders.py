"""Reading domains, splits and classes off a tree of folders."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from dgscale.console import log
from dgscale.data.catalog import SPLIT_WORDS, TRAIN, Catalog
from dgscale.data.files import WRAPPERS, Entry, catalog_files
from dgscale.errors import DgscaleError
from dgscale.images import is_junk, looks_like_image, walk_images
from dgscale.names import fold

_FULL = "full"  # In Dassl's VLCS it repeats train and crossval.
_LAYOUTS = "Arrange them as DOMAIN/CLASS/image.jpg, or as CLASS/image.jpg for one domain."


class _Image(NamedTuple):
    """`folders` are the levels of its path that are still unexplained."""

    path: str
    folders: tuple[str, ...]
    split: str = ""


def _depth(images: list[_Image]) -> int:
    """Where most images lie. Those further down are in a class's own subfolders; those further up are strays.

    Each top folder has one vote, so that a large pile of unlabelled images cannot pass for a class.
    """
    depths: dict[tuple[str, ...], Counter[int]] = defaultdict(Counter)
    for image in images:
        depths[image.folders[:1]][len(image.folders)] += 1
    votes = Counter(counts.most_common(1)[0][0] for counts in depths.values())
    return max(votes, key=lambda depth: (votes[depth], depth))


def _without_strays(images: list[_Image], depth: int) -> list[_Image]:
    if strays := [image for image in images if len(image.folders) < depth]:
        log.warning(f"Left out {len(strays)} images that are in no class folder, such as {strays[0].path}.")
    return [image for image in images if len(image.folders) >= depth]


def _peel(images: list[_Image], name: str, lone: bool) -> tuple[list[_Image], str]:
    """Explain the leading levels that are splits or wrappers. With `lone`, a lone top folder is a wrapper too.

    Returns the name of the innermost folder that says something. The level of the classes is never touched, so a class
    may be called `train`.
    """
    while (depth := _depth(images)) > 1:
        tops = {fold(image.folders[0]): image.folders[0] for image in images if len(image.folders) > 1}
        are_splits = tops.keys() <= {*SPLIT_WORDS, _FULL}
        is_wrapper = len(tops) == 1 and (tops.keys() <= {*WRAPPERS, fold(name)})
        if not (are_splits or is_wrapper):
            if not (lone and depth > 2 and len(tops) == 1):
                break
            (name,) = tops.values()
        images = [
            _Image(path, folders[1:], fold(folders[0]) if are_splits else split)
            for path, folders, split in _without_strays(images, 2)
        ]
    return images, name


def _domain_entries(images: list[_Image], domain: str) -> Iterator[Entry]:
    images, _ = _peel(images, domain, lone=False)
    if (depth := _depth(images)) > 1:
        example = next(image.path for image in images if len(image.folders) == depth)
        raise DgscaleError(
            f"It is unclear which folder is the domain and which the class of images such as {example}. {_LAYOUTS}"
        )
    repeated = any(SPLIT_WORDS.get(image.split) == TRAIN for image in images)
    for path, folders, split in _without_strays(images, 1):
        if not (split == _FULL and repeated):
            yield Entry(path, folders[0], domain, TRAIN if split == _FULL else SPLIT_WORDS.get(split, 0))


def _find_images(root: Path, folder: Path) -> list[_Image]:
    skip, levels = len(root.parts), len(folder.parts)
    paths = (Path(file).parts for file in walk_images(str(folder)))
    return [_Image("/".join(parts[skip:]), parts[levels:-1]) for parts in paths]


def read_domain(root: Path, folder: Path) -> list[Entry]:
    """The entries of one domain's folder below `root`; none if it holds no images."""
    images = _find_images(root, folder)
    return list(_domain_entries(images, folder.name)) if images else []


def read_folders(origin: Path) -> Catalog:
    """A folder of domains, one domain's folder, one class's folder, or one image in its class's folder."""
    root = origin if origin.is_dir() else origin.parent
    images = _find_images(root, root) if origin.is_dir() else [_Image(origin.name, ())] * looks_like_image(origin.name)
    if (root / "train.txt").exists():
        log.warning(f"{root / 'train.txt'} is not used. Split lists are named DOMAIN_train.txt, DOMAIN_test.txt.")
    if not images:
        raise DgscaleError(f"There are no images in {origin}. {_LAYOUTS}")
    images, name = _peel(images, root.name, lone=True)
    if (depth := _depth(images)) == 0:
        return catalog_files(origin, root, (Entry(image.path, root.name, root.parent.name) for image in images))
    if depth == 1:
        if (classes := {fold(image.folders[0]) for image in images if image.folders}) <= SPLIT_WORDS.keys():
            log.warning(
                f"The folders {', '.join(sorted(classes))} are read as classes. Splits need class folders inside."
            )
        return catalog_files(origin, root, _domain_entries(images, name))

    by_domain: dict[str, list[_Image]] = defaultdict(list)
    for path, folders, split in _without_strays(images, 1):
        by_domain[folders[0]].append(_Image(path, folders[1:], split))
    entries = [entry for domain, found in by_domain.items() for entry in _domain_entries(found, domain)]
    deepest = max(images, key=lambda image: len(image.folders))
    level = (root / deepest.path).parents[len(deepest.folders)]
    classes = {fold(entry.label) for entry in entries}
    empty = [folder.name for folder in level.glob("*/") if _awaits_images(folder, classes)]
    for domain in by_domain:
        if set(re.split(r"[\W_]", fold(domain))) & SPLIT_WORDS.keys():
            log.warning(f"The folder '{domain}' is read as a domain. For splits, name each train, val or test.")
    return catalog_files(origin, root, entries, empty)


def _awaits_images(folder: Path, classes: set[str]) -> bool:
    """Bare, or with class folders. It stays a domain, so that using it is an error and not a smaller training set."""
    if is_junk(folder.name):
        return False
    inside = {fold(entry.name) for entry in folder.iterdir() if not is_junk(entry.name)}
    return not inside or bool(inside & classes)
