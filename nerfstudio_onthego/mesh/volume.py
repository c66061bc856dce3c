"""Fusing depth into truncated signed distances, on a grid that is fine at the subject and coarser away from it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import cv2
import numba
import numpy as np
from scipy.ndimage import gaussian_filter

from nerfstudio_onthego.mesh.records import Render

MAX_VOXELS = 20_000_000
FARTHEST = 8.0
"""Along any axis, with the cameras about one unit from the origin."""
_CORE = 0.6
"""Voxels are even out to about here, and beyond grow with distance, as pixels do."""
_BAND = 5.0
"""The truncation, in voxels."""
_EDGE = 0.1
"""The share by which depth jumps at an outline."""
_TRUST = np.array([0.1, 0.4, 1], np.float32)
"""A pixel's weight, by how many other renders bear it out."""
_GRAZING = 0.35
_BLUR = 0.7


@dataclass(frozen=True, kw_only=True, eq=False)
class Grid:
    corner: np.ndarray
    shape: tuple[int, ...]
    step: float
    """The corner and the step are even, in the coordinates that `points` stretches."""

    @classmethod
    def around(cls, points: np.ndarray, voxel: float) -> Self:
        """Round all but stray points, with voxels of this size at the origin unless those would be too many."""
        low, high = np.arcsinh(np.quantile(points, [0.002, 0.998], axis=0).clip(-FARTHEST, FARTHEST) / _CORE)
        step = max(voxel / _CORE, float(np.prod(high - low) / MAX_VOXELS) ** (1 / 3))
        margin = 2 * _BAND * step
        return cls(corner=low - margin, shape=tuple(np.ceil((high - low + 2 * margin) / step).astype(int)), step=step)

    def points(self, indices: np.ndarray) -> np.ndarray:
        """Indices [n, 3], whole or not, to places."""
        return _CORE * np.sinh(self.corner + self.step * indices)


def fuse(renders: Sequence[Render], supports: Sequence[np.ndarray], grid: Grid) -> tuple[np.ndarray, np.ndarray]:
    """From pinhole renders: each voxel's signed distance, from -1 inside to 1, and how many of them saw it."""
    sums, witnesses = np.zeros((*grid.shape, 2), np.float32), np.zeros(grid.shape, np.uint8)
    axes = grid.points(np.arange(max(grid.shape))[:, None]).T.astype(np.float32, order="C")
    bands = (_BAND * grid.step * np.hypot(axes, _CORE)).astype(np.float32)
    for render, support in zip(renders, supports, strict=True):
        projection = (render.camera.lens.matrix @ render.camera.from_world[:3]).astype(np.float32)
        trust = _TRUST.take(support, mode="clip")
        pixels = np.stack([_without_outlines(render.depth), _facing(render), trust], axis=-1, dtype=np.float32)
        _integrate(sums, witnesses, axes, bands, projection, pixels)
    total, weight = (gaussian_filter(sums[..., part], _BLUR, radius=1) for part in (0, 1))
    return total / np.maximum(weight, 1e-9), witnesses


def _without_outlines(depth: np.ndarray) -> np.ndarray:
    """NaN on the outlines of things, where rendered depth lies between the near surface and the far one."""
    largest, smallest = (extreme(1 / depth, np.ones((3, 3), np.uint8)) for extreme in (cv2.dilate, cv2.erode))
    return np.where(largest - smallest > _EDGE * largest, np.nan, depth)


def _facing(render: Render) -> np.ndarray:
    """About the cosine between ray and normal. Without it, a floor's band would be too thin to hold a voxel."""
    disparity = cv2.GaussianBlur(1 / render.depth, (0, 0), 2)
    slope = render.camera.lens.fx * np.hypot(*np.gradient(disparity)) / (disparity + 1e-9)
    return np.maximum(1 / np.hypot(1, slope), _GRAZING)


@numba.njit(parallel=True, cache=True, error_model="numpy")
def _integrate(
    sums: np.ndarray,
    witnesses: np.ndarray,
    axes: np.ndarray,
    bands: np.ndarray,
    projection: np.ndarray,
    pixels: np.ndarray,
) -> None:
    right, bottom = np.float32(pixels.shape[1] - 0.01), np.float32(pixels.shape[0] - 0.01)
    for i in numba.prange(sums.shape[0]):
        for j in range(sums.shape[1]):
            u0 = projection[0, 0] * axes[0, i] + projection[0, 1] * axes[1, j] + projection[0, 3]
            v0 = projection[1, 0] * axes[0, i] + projection[1, 1] * axes[1, j] + projection[1, 3]
            z0 = projection[2, 0] * axes[0, i] + projection[2, 1] * axes[1, j] + projection[2, 3]
            for k in range(sums.shape[2]):
                u = u0 + projection[0, 2] * axes[2, k]
                v = v0 + projection[1, 2] * axes[2, k]
                z = z0 + projection[2, 2] * axes[2, k]
                if not (0 <= u < right * z and 0 <= v < bottom * z):
                    continue
                row, column = int(v / z), int(u / z)
                facing = pixels[row, column, 1]
                distance = (pixels[row, column, 0] - z) * facing / max(bands[0, i], bands[1, j], bands[2, k])
                if distance > -1:
                    # What lies behind a surface is the less certain the deeper it lies.
                    weight = pixels[row, column, 2] * min(1 + distance, 1) * facing * (1 if distance < 1 else 0.5)
                    sums[i, j, k, 0] += weight * min(distance, 1)
                    sums[i, j, k, 1] += weight
                    witnesses[i, j, k] += 1
