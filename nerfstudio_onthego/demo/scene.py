"""A small ray tracer for a courtyard of textured boxes and balls, with figures that stand somewhere new each time."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np
from scipy.ndimage import map_coordinates

Paint = Callable[[np.ndarray], np.ndarray]
"""Points [n, 3] to colours [n, 3]."""
Triple = tuple[float, float, float]

SUN = np.array([0.45, 0.3, 0.84])
SKY = (0.72, 0.83, 0.95)


@dataclass(frozen=True)
class Box:
    centre: Triple
    radii: Triple
    paint: Paint

    def distances(self, origins: np.ndarray, directions: np.ndarray) -> np.ndarray:
        with np.errstate(divide="ignore", invalid="ignore"):
            middle, reach = (self.centre - origins) / directions, np.abs(self.radii / directions)
            enter, leave = (middle - reach).max(-1), (middle + reach).min(-1)
        return np.where((enter > 0) & (enter < leave), enter, np.inf)

    def normals(self, points: np.ndarray) -> np.ndarray:
        local = (points - self.centre) / self.radii
        return np.sign(local) * np.eye(3)[np.abs(local).argmax(-1)]


@dataclass(frozen=True)
class Ellipsoid:
    centre: Triple
    radii: Triple
    paint: Paint

    def distances(self, origins: np.ndarray, directions: np.ndarray) -> np.ndarray:
        start, step = (origins - self.centre) / self.radii, directions / self.radii
        a, b, c = (step * step).sum(-1), (start * step).sum(-1), (start * start).sum(-1) - 1
        enter = (-b - np.sqrt(np.maximum(b * b - a * c, 0))) / a
        return np.where((b * b > a * c) & (enter > 0), enter, np.inf)

    def normals(self, points: np.ndarray) -> np.ndarray:
        slope = (points - self.centre) / np.square(self.radii)
        return slope / np.linalg.norm(slope, axis=-1, keepdims=True)


Shape = Box | Ellipsoid


@cache
def _noise() -> np.ndarray:
    return np.random.default_rng(0).random((32, 32, 32))


def _grain(points: np.ndarray, frequency: float) -> np.ndarray:
    return map_coordinates(_noise(), frequency * points.T, order=1, mode="grid-wrap")[:, None]


def _marble(first: Triple, second: Triple, frequency: float) -> Paint:
    def paint(points: np.ndarray) -> np.ndarray:
        mix = 0.5 + 0.5 * np.sin(9 * _grain(points, frequency) + 2 * _grain(points, 4 * frequency))
        return mix * first + (1 - mix) * second

    return paint


def _blocks(first: Triple, second: Triple, size: Triple) -> Paint:
    def paint(points: np.ndarray) -> np.ndarray:
        mix = _grain(np.floor(points / size + 0.37), 1)
        return (mix * first + (1 - mix) * second) * (0.8 + 0.35 * _grain(points, 7))

    return paint


def courtyard() -> list[Shape]:
    """The static scene, in metres with z up."""
    bricks = _blocks((0.85, 0.62, 0.45), (0.55, 0.3, 0.24), (0.9, 0.9, 0.4))
    walls = [
        Box((x, y, 1.5), (0.1, 6, 1.5) if x else (6, 0.1, 1.5), bricks) for x, y in ((6, 0), (-6, 0), (0, 6), (0, -6))
    ]
    return [
        Box((0, 0, -0.1), (6, 6, 0.1), _blocks((0.85, 0.82, 0.74), (0.42, 0.44, 0.46), (0.6, 0.6, 9))),
        *walls,
        Box((0, 0, 0.35), (0.55, 0.55, 0.35), _marble((0.92, 0.9, 0.84), (0.5, 0.5, 0.52), 2.5)),
        Ellipsoid((0, 0, 1.25), (0.55, 0.55, 0.55), _marble((0.15, 0.5, 0.62), (0.85, 0.92, 0.88), 3)),
        Box((1.3, -0.7, 0.25), (0.3, 0.3, 0.25), _blocks((0.8, 0.6, 0.25), (0.45, 0.28, 0.1), (9, 0.15, 9))),
        Ellipsoid((-1.1, 0.9, 0.35), (0.45, 0.45, 0.4), _marble((0.15, 0.4, 0.15), (0.5, 0.7, 0.3), 6)),
    ]


def figure(x: float, y: float, rng: np.random.Generator) -> list[Shape]:
    """A passer-by in clothes of random colours."""

    def plain(colour: np.ndarray) -> Paint:
        return lambda points: colour * (0.85 + 0.15 * _grain(points, 12))

    coat = plain(rng.permutation([rng.uniform(0.7, 1), rng.uniform(0, 0.6), 0.08]))
    trousers, skin = plain(rng.uniform(0.03, 0.25, 3)), plain(rng.uniform(0.45, 1) * np.array([0.95, 0.72, 0.58]))
    turn = rng.uniform(0, np.pi)
    dx, dy = np.cos(turn), np.sin(turn)
    parts: list[Shape] = [
        Ellipsoid((x, y, 1.1), (0.23, 0.23, 0.4), coat),
        Ellipsoid((x, y, 1.6), (0.12, 0.12, 0.14), skin),
    ]
    for side in (-1, 1):
        parts.append(Ellipsoid((x + 0.1 * side * dx, y + 0.1 * side * dy, 0.45), (0.1, 0.1, 0.5), trousers))
        parts.append(Ellipsoid((x + 0.26 * side * dx, y + 0.26 * side * dy, 1.08), (0.07, 0.07, 0.33), coat))
    return parts


def cast(shapes: Sequence[Shape], origins: np.ndarray, directions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For rays [n, 3]: the distance to the first shape, infinite for none, and that shape's position in the list."""
    distances = np.stack([shape.distances(origins, directions) for shape in shapes])
    return distances.min(0), distances.argmin(0)


def shade(shapes: Sequence[Shape], origins: np.ndarray, directions: np.ndarray) -> np.ndarray:
    """Colours [n, 3] in sunlight, with shadows, of rays from one origin or from one each."""
    distances, owners = cast(shapes, origins, directions)
    colours = np.tile(SKY, (len(directions), 1))
    for index, shape in enumerate(shapes):
        hit = (owners == index) & np.isfinite(distances)
        points = np.broadcast_to(origins, directions.shape)[hit] + distances[hit, None] * directions[hit]
        normals = shape.normals(points)
        lit = np.isinf(cast(shapes, points + 1e-4 * normals, SUN)[0])
        colours[hit] = shape.paint(points) * (0.6 + 0.45 * lit * (normals @ SUN).clip(0))[:, None]
    return colours.clip(0, 1)
