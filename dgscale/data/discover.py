"""From a path to a catalog."""

import os
from collections import Counter
from pathlib import Path

from dgscale.console import log
from dgscale.data.catalog import Catalog, Files, number_names
from dgscale.errors import DgscaleError, suggest
from dgscale.images import is_junk, looks_like_image, walk_images

_LAYOUTS = "Arrange them as DOMAIN/CLASS/image.jpg, or as CLASS/image.jpg for one domain."


def open_data(path: str | Path) -> Catalog:
    """Read a folder of domains, one domain's folder, one class's folder or one image in its class's folder."""
    origin = Path(os.path.abspath(Path(path).expanduser()))  # noqa: PTH100 (resolving links would rename a domain)
    if not origin.exists():
        beside = (entry.name for entry in origin.parent.glob("*/"))
        raise DgscaleError(f"--data {path}: no such file or folder.{suggest(origin.name, beside)}")
    root = origin if origin.is_dir() else origin.parent
    found = walk_images(str(root)) if origin.is_dir() else filter(looks_like_image, [str(origin)])
    paths = [Path(file).parts[len(root.parts) :] for file in found]
    if not paths:
        raise DgscaleError(f"There are no images in {path}. {_LAYOUTS}")

    depth = Counter(len(parts) - 1 for parts in paths).most_common(1)[0][0]
    if depth > 2:
        example = next(parts for parts in paths if len(parts) == depth + 1)
        raise DgscaleError(
            f"Most images in {path} lie {depth} folders down, such as {'/'.join(example)}, "
            f"so it is unclear which folder is the domain and which the class. {_LAYOUTS}"
        )
    if strays := [parts for parts in paths if len(parts) <= depth]:
        log.warning(f"Left out {len(strays)} images that are in no class folder, such as {'/'.join(strays[0])}.")
        paths = [parts for parts in paths if len(parts) > depth]

    above = (root.parent.name, root.name)[depth:]  # The levels that lie above the root are named by its own path.
    named = [(*above, *parts)[:2] for parts in paths]
    folders = [entry.name for entry in root.glob("*/") if not is_junk(entry.name)] if depth == 2 else []
    domain_names, domains = number_names([domain for domain, _ in named], folders)
    class_names, labels = number_names([label for _, label in named])
    return Catalog(
        origin, Files(root, ["/".join(parts) for parts in paths]), class_names, domain_names, labels, domains
    )
