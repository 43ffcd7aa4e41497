"""A contact sheet: what evaluation, augmentation and SAFS's edge target make of some images."""

from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from dgscale.data.augment import Recipe, canny_edges
from dgscale.data.catalog import Catalog
from dgscale.errors import DgscaleError
from dgscale.files import replacing
from dgscale.images import Pixels, UnreadableImage, decode, evaluation_view, squeeze
from dgscale.names import printable
from dgscale.seeds import generator

_TILE, _GAP, _TEXT, _MARGIN = 128, 4, 22, 84
_MOST_DOMAINS, _MOST_CLASSES = 12, 8
_VIEWS = ("as scored", "augmented", "its edges")


def _views(catalog: Catalog, row: int, recipe: Recipe) -> list[Pixels]:
    image, rng = decode(catalog.store.read(row)), generator(0, "sheet", row)
    framed = recipe.frame(image, rng)
    edges = np.repeat(canny_edges(framed)[..., None], 3, axis=2) * np.uint8(255)
    return [evaluation_view(image, recipe.size, recipe.squeeze_to), recipe.recolour(framed, rng), edges]


def draw_sheet(catalog: Catalog, recipe: Recipe, out: Path) -> None:
    """A block a domain and a column a class, for up to 12 domains and 8 classes spread over the alphabet."""
    if out.suffix.lower() not in (".png", ".jpg", ".jpeg"):
        raise DgscaleError(f"--sheet {out} must end in .png or .jpg.")
    domains = catalog.domain_names[:_MOST_DOMAINS]
    classes = np.unique(np.linspace(0, len(catalog.class_names) - 1, _MOST_CLASSES).round().astype(int)).tolist()
    step = _TILE + _GAP
    block = 2 * _TEXT + len(_VIEWS) * step + _GAP
    sheet = Image.new("RGB", (_MARGIN + len(classes) * step + _GAP, len(domains) * block), "#e8e8e8")
    pen = ImageDraw.Draw(sheet)

    def write(x: int, y: int, text: str, size: int = 13, room: int = _TILE) -> None:
        font, text = ImageFont.load_default(size), printable(text)
        while pen.textlength(text, font) > room:
            text = text[:-4] + "..."
        pen.text((x, y), text, "black", font)

    for domain, name in enumerate(domains):
        top = domain * block + 2 * _TEXT
        write(2 * _GAP, top - 2 * _TEXT + _GAP, name, 18, sheet.width - 4 * _GAP)
        for line, view in enumerate(_VIEWS):
            write(2 * _GAP, top + line * step + _TILE // 2 - 8, view)
        for column, label in enumerate(classes):
            left = _MARGIN + column * step
            write(left, top - _TEXT + _GAP, catalog.class_names[label])
            if not len(rows := np.flatnonzero((catalog.domains == domain) & (catalog.labels == label))):
                write(left, top + _TILE // 2 - 8, "no images")
                continue
            try:
                for line, pixels in enumerate(_views(catalog, int(generator(0, "sheet").choice(rows)), recipe)):
                    sheet.paste(Image.fromarray(squeeze(pixels, _TILE)), (left, top + line * step))
            except UnreadableImage:
                write(left, top + _TILE // 2 - 8, "unreadable")
    with replacing(out) as scratch:
        sheet.save(scratch, "PNG" if out.suffix.lower() == ".png" else "JPEG")
