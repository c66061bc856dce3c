"""How well the meshes fit the masks that they were made from."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from u4d_method.export.render import Tableau
from u4d_method.rig.projection import resized
from u4d_method.surface.mesh import Mesh

_FEWEST_PIXELS = 200
"""Below this, an overlap says more about the outline's last pixel than about the shape."""


@dataclass(frozen=True, eq=False)
class Agreement:
    """Of one frame or, along a first axis, of all. Counts are pairs of pixels in both, and in either."""

    by_camera: np.ndarray
    """[cameras, 2]"""
    by_instance: np.ndarray
    """[instances, 2]"""
    volumes: np.ndarray
    """[instances], in cubic metres; NaN without a mesh."""

    @classmethod
    def of(cls, tableau: Tableau, counts: Sequence[np.ndarray]) -> Self:
        """From each camera's `count_pixels`."""
        volumes = {surface.id: volume(surface.mesh) for surface in tableau.surfaces}
        ids = [instance.id for instance in tableau.renderer.instances]
        present = np.array(counts)[:, ids] * np.isin(ids, list(volumes))[:, None]
        return cls(present.sum(1), present.sum(0), np.array([volumes.get(one, np.nan) for one in ids]))

    @classmethod
    def stacked(cls, frames: Sequence[Self]) -> Self:
        return cls(*(np.stack(parts) for parts in zip(*(vars(frame).values() for frame in frames), strict=True)))


def drawn_labels(tableau: Tableau, view: int, shape: tuple[int, ...]) -> np.ndarray:
    return tableau.labels(tableau.seen_by(resized(tableau.renderer.reconstruction.camera(view, tableau.frame), shape)))


def count_pixels(masked: np.ndarray, drawn: np.ndarray) -> np.ndarray:
    """[256, 2]: how many pixels have each id in both pictures, and in either."""
    on = np.flatnonzero((masked | drawn) > 0)
    first, second = masked.ravel()[on], drawn.ravel()[on]
    both, *each = (np.bincount(ids, minlength=256) for ids in (first[first == second], first, second))
    return np.stack([both, sum(each) - both], axis=-1)


def overlap(counts: np.ndarray) -> np.ndarray:
    """Intersection over union for counts [..., 2]; NaN where there is too little to judge."""
    return np.where(counts[..., 1] >= _FEWEST_PIXELS, counts[..., 0] / counts[..., 1].clip(min=1), np.nan)


def volume(mesh: Mesh) -> float:
    a, b, c = (mesh.vertices - mesh.vertices[0]).take(mesh.faces.T, axis=0)
    return float(np.einsum("ni,ni->", a, np.cross(b, c)) / 6)
