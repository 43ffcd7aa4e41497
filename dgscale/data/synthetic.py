"""The demo data set: synthetic shapes, drawn in four styles."""

import shutil
from collections.abc import Callable
from pathlib import Path

import cv2
import numpy as np
from filelock import FileLock
from numpy.typing import NDArray

from dgscale.files import PARTIAL, writing
from dgscale.runs import RUNS
from dgscale.seeds import generator

DEMO_DATA = RUNS / "synthetic-shapes"

_SIDE = 96
_PER_CLASS = 40
_NOTICE = "Synthetic images drawn by dgscale for its demo. Accuracy on them says nothing about real photos.\n"

Canvas = NDArray[np.floating]


def _polygon(corners: int, inner: float = 1.0) -> NDArray[np.float64]:
    angles = np.arange(corners) * 2 * np.pi / corners
    radii = np.where(np.arange(corners) % 2, inner, 1.0)
    return radii[:, None] * np.stack([np.sin(angles), -np.cos(angles)], axis=1)


_ARM = np.array([[-0.3, -1], [0.3, -1], [0.3, -0.3]])
_QUARTER_TURN = np.array([[0, 1], [-1, 0]])
SHAPES = {
    "circle": 0.9 * _polygon(40),
    "cross": np.concatenate([_ARM @ np.linalg.matrix_power(_QUARTER_TURN, turn) for turn in range(4)]),
    "square": 0.75 * np.array([[-1, -1], [1, -1], [1, 1], [-1, 1]]),
    "star": _polygon(10, 0.45),
    "triangle": _polygon(3),
}


def _grain(rng: np.random.Generator, cells: int) -> Canvas:
    return np.asarray(cv2.resize(rng.normal(size=(cells, cells, 3)), (_SIDE, _SIDE), interpolation=cv2.INTER_CUBIC))


def _flat(fill: Canvas, line: Canvas, rng: np.random.Generator) -> Canvas:
    return (1 - line) * (fill * rng.uniform(40, 220, 3) + (1 - fill) * rng.uniform(150, 255, 3)) + line * 30


def _painted(fill: Canvas, line: Canvas, rng: np.random.Generator) -> Canvas:
    shape, ground = rng.permutation([rng.uniform(30, 110, 3), rng.uniform(140, 230, 3)])
    return fill * (shape + 22 * _grain(rng, 24)) + (1 - fill) * (ground + 28 * _grain(rng, 6))


def _neon(fill: Canvas, line: Canvas, rng: np.random.Generator) -> Canvas:
    glow = np.asarray(cv2.GaussianBlur(line, (0, 0), 4))[..., None]
    return 20 + 6 * _grain(rng, 12) + (0.8 * line + 2 * glow) * rng.permutation([255, rng.uniform(0, 255), 60])


def _sketch(fill: Canvas, line: Canvas, rng: np.random.Generator) -> Canvas:
    y, x = np.mgrid[:_SIDE, :_SIDE, :1][:2]
    hatching = fill * ((x + rng.choice([-1, 1]) * y) % rng.integers(6, 12) == 0)
    return 240 + 5 * _grain(rng, 48)[..., :1].repeat(3, axis=2) - np.maximum(200 * line, 110 * hatching)


STYLES: dict[str, Callable[[Canvas, Canvas, np.random.Generator], Canvas]] = {
    "flat": _flat,
    "neon": _neon,
    "painted": _painted,
    "sketch": _sketch,
}


def _draw(style: str, shape: str, rng: np.random.Generator) -> NDArray[np.uint8]:
    angle = rng.uniform(-0.5, 0.5)
    turn = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
    points = _SIDE * (SHAPES[shape] * rng.uniform(0.27, 0.38, 2) @ turn + rng.uniform(0.43, 0.57, 2))
    outline = [points.round().astype(np.int32)]
    fill, line = np.zeros((2, _SIDE, _SIDE, 1), np.uint8)
    cv2.fillPoly(fill, outline, (255,), cv2.LINE_AA)
    cv2.polylines(line, outline, True, (255,), int(rng.integers(1, 3)), cv2.LINE_AA)
    return STYLES[style](fill / 255, line / 255, rng).clip(0, 255).astype(np.uint8)


def draw_shapes(root: Path = DEMO_DATA, per_class: int = _PER_CLASS) -> Path:
    """Write STYLE/SHAPE/image.png under `root`, unless it is there. Safe for many ranks to call at once."""
    scratch = root.with_name(f".{root.name}{PARTIAL}")
    with writing(root), FileLock(root.with_name(f".{root.name}.lock")):
        if not root.exists():
            shutil.rmtree(scratch, ignore_errors=True)
            for style in STYLES:
                for shape in SHAPES:
                    (folder := scratch / style / shape).mkdir(parents=True)
                    for number in range(per_class):
                        image = _draw(style, shape, generator(0, style, shape, number))
                        (folder / f"{number:03}.png").write_bytes(cv2.imencode(".png", image)[1].tobytes())
            (scratch / "README.txt").write_text(_NOTICE)
            scratch.rename(root)
    return root
