"""Standing in for an unusual lens with the nearest one that nerfstudio has."""

from dataclasses import replace
from functools import lru_cache

import numpy as np

from nerfstudio_onthego.core.cameras import Lens


def lattice(width: int, height: int) -> np.ndarray:
    """Pixels [n, 2] all over a picture, borders included."""
    return np.stack(np.meshgrid(np.linspace(0, width, 33), np.linspace(0, height, 33)), axis=-1).reshape(-1, 2)


def fitted_lens(like: Lens, points: np.ndarray, pixels: np.ndarray) -> tuple[Lens, float]:
    """The ordinary or fisheye lens that best takes points [n, 3] to pixels [n, 2], and its largest error in pixels.

    It keeps the size, the principal point and the pixels' shape of `like`.
    """
    ordinary = replace(like, distortion=(0.0,) * 5, fisheye=False, octic=0.0)
    fisheye = replace(ordinary, distortion=(0.0,) * 4, fisheye=True)
    fits = [_fit(lens, points, pixels) for lens in (ordinary, fisheye)]
    errors = [float(np.linalg.norm(lens.project(points) - pixels, axis=1).max()) for lens in fits]
    return fits[int(np.argmin(errors))], min(errors)


@lru_cache(maxsize=64)
def without_rational_terms(lens: Lens) -> Lens:
    if not any(lens.distortion[5:]):
        return lens
    points = lens.unproject(lattice(lens.width, lens.height))
    return fitted_lens(lens, points, lens.project(points))[0]


def _fit(plain: Lens, points: np.ndarray, pixels: np.ndarray) -> Lens:
    """A projection is linear in the focal length and in its product with each coefficient."""
    units = [replace(plain, distortion=tuple(row)) for row in np.eye(len(plain.distortion))]
    units += [] if plain.fisheye else [replace(plain, octic=1.0)]
    centre, straight = np.array([plain.cx, plain.cy]), plain.project(points)
    columns = [straight - centre, *(unit.project(points) - straight for unit in units)]
    solution = np.linalg.lstsq(np.stack(columns, -1).reshape(-1, len(columns)), (pixels - centre).ravel(), rcond=None)
    zoom, *rest = solution[0].tolist()
    coefficients = tuple(value / zoom for value in rest)
    octic = 0.0 if plain.fisheye else coefficients[5]
    return replace(plain, fx=zoom * plain.fx, fy=zoom * plain.fy, distortion=coefficients[:5], octic=octic)
