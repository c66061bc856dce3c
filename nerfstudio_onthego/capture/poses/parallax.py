"""Whether the camera went anywhere, judged before any pose is known."""

from collections.abc import Sequence

import numpy as np

from nerfstudio_onthego.capture.poses.matching import Matches
from nerfstudio_onthego.capture.poses.shots import SOLVING_SIDE

MIN_PARALLAX = 3.0
"""Pixels at the solving size. Noise alone leaves a panorama less than half as much."""
_FOCALS, _STRAIGHTNESS = np.reshape(
    np.meshgrid(SOLVING_SIDE * np.geomspace(0.35, 2.5, 48), (1, 0.8, 0.5, 0.01)), (2, -1, 1, 1)
)
"""The lenses that are tried, from a pinhole (1) to an equidistant fisheye (0)."""
_PAIRS = 40
_CELL = 80


def parallax(matches: Matches, pixels: Sequence[np.ndarray], sizes: Sequence[tuple[int, int]]) -> float:
    """How many pixels of movement no turn on the spot explains, in the fifth of the pairs where that is most."""
    rests = []
    for (a, b), rows in list(matches.items())[:: len(matches) // _PAIRS + 1]:
        # One match a cell, so that area counts and not texture.
        rows = rows[np.unique(pixels[a][rows[:, 0]] // _CELL, axis=0, return_index=True)[1]]
        in_a, in_b = pixels[a][rows[:, 0]] - np.divide(sizes[a], 2), pixels[b][rows[:, 1]] - np.divide(sizes[b], 2)
        rests.append(_unexplained(in_a, in_b))
    return float(np.quantile(rests, 0.8))


def _unexplained(in_a: np.ndarray, in_b: np.ndarray) -> float:
    """The median error of the best rotation through the best lens, for pixels [n, 2] from the centre."""
    (a, _), (b, magnification) = _rays(in_a), _rays(in_b)
    errors = np.ones_like(magnification)
    for _ in range(8):  # Reweighting makes it fit the majority and leave out what moves.
        left, _, right = np.linalg.svd((a / (1 + errors**2)).swapaxes(1, 2) @ b)
        errors = magnification * np.linalg.norm(a @ (left @ right) - b, axis=-1, keepdims=True)
    return float(np.median(errors, axis=1).min())


def _rays(pixels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For every lens: unit directions [lenses, n, 3], and pixels a radian there [lenses, n, 1]."""
    radii = np.linalg.norm(pixels, axis=1, keepdims=True).clip(1e-6)
    slopes = _STRAIGHTNESS * radii / _FOCALS
    angles = np.arctan(slopes) / _STRAIGHTNESS
    return np.concatenate([pixels / radii * np.sin(angles), np.cos(angles)], -1), _FOCALS * (1 + slopes**2)
