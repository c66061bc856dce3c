"""One mesh as a camera sees it."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import cv2
import numpy as np

from nerfstudio_onthego.core.cameras import Camera
from u4d_method.rig.projection import nearest, project
from u4d_method.surface.mesh import Mesh
from u4d_method.surface.raster import Hits, rasterise

_SAME_PART, _STEP = 0.03, 0.05
"""Metres of depth within which two points are on one part, and from which neighbouring pixels are on two."""


@dataclass(frozen=True, eq=False)
class Drawing:
    hits: Hits
    pixels: np.ndarray
    distances: np.ndarray
    """Each vertex's place in the picture, and its depth."""
    depth: np.ndarray
    """A picture; 0 beside the mesh."""

    @classmethod
    def of(cls, mesh: Mesh, camera: Camera) -> Self:
        hits, (pixels, depth) = rasterise(camera, mesh), project(camera, mesh.vertices)
        return cls(hits, pixels, depth, hits.picture(hits.blend(depth[:, None])[:, 0]))

    def shows(self, pixels: np.ndarray, depth: np.ndarray) -> np.ndarray:
        """Whether the mesh's own points at these places are not hidden by it."""
        return np.abs(nearest(self.depth, pixels) - depth) < _SAME_PART

    @cached_property
    def edges(self) -> np.ndarray:
        """The pixels on both sides of where the depth jumps."""
        return cv2.morphologyEx(self.depth, cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8)) > _STEP
