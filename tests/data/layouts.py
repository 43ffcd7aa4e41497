"""Writing one small data set in the many ways that people keep theirs."""

import json
from pathlib import Path

import cv2
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from dgscale.data.catalog import SPLITS


def picture(number, side=8):
    """A PNG file that differs for each number."""
    pixels = np.random.default_rng(number).integers(256, size=(side, side, 3), dtype=np.uint8)
    return cv2.imencode(".png", pixels)[1].tobytes()


def write(path, content):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_bytes(content if isinstance(content, bytes) else content.encode())


def contents(catalog):
    """(domain, class, official splits, bytes) for each image, sorted."""
    rows = zip(catalog.domains, catalog.labels, catalog.splits, strict=True)
    return sorted(
        (
            catalog.domain_names[domain],
            catalog.class_names[label],
            "+".join(name for name, bit in SPLITS.items() if bits & bit),
            catalog.store.read(row),
        )
        for row, (domain, label, bits) in enumerate(rows)
    )


def write_parquet(path, rows, number_domains=False):
    """`rows` are (domain, class, bytes). As on the Hub, labels are numbers, and not in the order of their names."""
    domains, classes, images = zip(*rows, strict=True)
    columns, features = {"image": [{"bytes": image, "path": None} for image in images], "domain": list(domains)}, {}
    for column, values in {"label": classes, **({"domain": domains} if number_domains else {})}.items():
        names = sorted(set(values), reverse=True)
        columns[column], features[column] = [names.index(value) for value in values], {"names": names}
    table = pa.table(columns, metadata={"huggingface": json.dumps({"info": {"features": features}})})
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(table, path, row_group_size=3)
