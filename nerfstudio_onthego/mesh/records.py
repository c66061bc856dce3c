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
        """In single precision, which every program reads, unless the mesh lies too far from the origin for that."""
        far = np.abs(self.vertices).max() > 100 * np.ptp(self.vertices, axis=0).max()
        vertices = np.empty(len(self.vertices), [("place", "<f8" if far else "<f4", 3), ("colour", "u1", 3)])
        faces = np.empty(len(self.faces), [("count", "u1"), ("corners", "<i4", 3)])
        vertices["place"], vertices["colour"], faces["count"], faces["corners"] = (
            self.vertices,
            self.colours,
            3,
            self.faces,
        )
        header = [
            "ply\nformat binary_little_endian 1.0",
            f"element vertex {len(vertices)}",
            *(f"property {'double' if far else 'float'} {axis}" for axis in "xyz"),
            *(f"property uchar {channel}" for channel in ("red", "green", "blue")),
            f"element face {len(faces)}",
            "property list uchar int vertex_indices\nend_header\n",
        ]
        with atomic_path(Path(path)) as scratch:
            scratch.write_bytes("\n".join(header).encode() + vertices.tobytes() + faces.tobytes())
