"""What goes into meshing, and what comes out."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from nerfstudio_onthego.core.cameras import Camera
from nerfstudio_onthego.core.files import atomic_path


@dataclass(frozen=True, kw_only=True, eq=False)
class Render:
    """The static scene through a camera."""

    camera: Camera
    rgb: np.ndarray
    """[height, width, 3] bytes."""
    depth: np.ndarray
    """[height, width] in float32, along the optical axis; infinite where a ray meets nothing."""

    def points(self, *, every: int = 1) -> np.ndarray:
        """[n, 3]: what is seen in every so many rows and columns."""
        pixels, depth = self.camera.lens.pixel_centres()[::every, ::every], self.depth[::every, ::every]
        hit = np.isfinite(depth)
        return self.camera.centre + self.camera.directions(pixels[hit]) * depth[hit, None]

    def locate(self, points: np.ndarray) -> tuple[np.ndarray, tuple[np.ndarray, np.ndarray], np.ndarray]:
        """Of points [n, 3]: the indices of those in view, their rows and columns, and their depths."""
        pixels, depths = self.camera.project(points)
        inside = np.flatnonzero((depths > 0) & ((pixels >= 0) & (pixels < self.depth.shape[::-1])).all(1))
        columns, rows = pixels[inside].astype(int).T
        return inside, (rows, columns), depths[inside]


@dataclass(frozen=True, kw_only=True, eq=False)
class Mesh:
    vertices: np.ndarray
    """[n, 3]"""
    faces: np.ndarray
    """[m, 3], anticlockwise as the cameras see them."""
    colours: np.ndarray
    """[n, 3] bytes."""

    def write_ply(self, path: str | Path) -> None:
        import trimesh

        with atomic_path(Path(path)) as scratch:
            trimesh.Trimesh(self.vertices, self.faces, vertex_colors=self.colours, process=False).export(scratch)
