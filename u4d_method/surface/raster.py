"""Which triangle each pixel sees. Fine meshes draw several times faster this way than by casting rays."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numba import njit

from nerfstudio_onthego.core.cameras import Camera
from u4d_method.rig.projection import project
from u4d_method.surface.mesh import Mesh


@dataclass(frozen=True, eq=False)
class Hits:
    """The pixels, or rays, that meet a mesh."""

    shape: tuple[int, ...]
    """Of the whole picture."""
    pixels: np.ndarray
    """[n]: indices into the flattened picture."""
    corners: np.ndarray
    """[n, 3]: the vertices of the triangle met."""
    weights: np.ndarray
    """[n, 2]: of its second and third vertex."""

    def blend(self, values: np.ndarray) -> np.ndarray:
        """The vertices' values [vertices, channels] at the hits."""
        return _blend(np.ascontiguousarray(values, np.float32), self.corners, self.weights)

    def picture(self, values: np.ndarray, background: float | np.ndarray = 0) -> np.ndarray:
        """The hits' values [n, ...] in their places."""
        flat = np.full((np.prod(self.shape), *values.shape[1:]), background, values.dtype)
        flat[self.pixels] = values
        return flat.reshape(*self.shape, *values.shape[1:])

    def keeping(self, kept: np.ndarray) -> "Hits":
        return Hits(self.shape, self.pixels[kept], self.corners[kept], self.weights[kept])


def merge(meshes: Sequence[Mesh]) -> Mesh:
    """One mesh with the vertices of all, in order."""
    starts = np.cumsum([0, *(len(mesh.vertices) for mesh in meshes)])[:-1].tolist()
    vertices = [np.zeros((0, 3), np.float32), *(mesh.vertices for mesh in meshes)]
    faces = [np.zeros((0, 3), np.int32), *(mesh.faces + start for mesh, start in zip(meshes, starts, strict=True))]
    return Mesh(np.concatenate(vertices), np.concatenate(faces))


def rasterise(camera: Camera, mesh: Mesh) -> Hits:
    """The lens bends vertices, not edges, and a triangle that reaches behind the camera is left out."""
    shape = (camera.lens.height, camera.lens.width)
    return Hits(shape, *_rasterise(*project(camera, mesh.vertices), np.ascontiguousarray(mesh.faces, np.int32), *shape))


@njit(cache=True, inline="always")
def _edge(points: np.ndarray, start: int, end: int, x: float | np.floating, y: float | np.floating) -> float:
    """Twice the signed area between an edge and a point. Exactly opposite for its two triangles, so none leaks."""
    return (points[start, 0] - x) * (points[end, 1] - y) - (points[start, 1] - y) * (points[end, 0] - x)


@njit(cache=True, nogil=True, error_model="numpy")
def _rasterise(
    points: np.ndarray, depth: np.ndarray, faces: np.ndarray, height: int, width: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    nearness, owner, count = np.zeros(height * width, np.float32), np.empty(height * width, np.int32), 0
    inverse = 1 / depth  # Unlike depth, it is linear across the picture.
    for face in range(len(faces)):
        a, b, c = faces[face, 0], faces[face, 1], faces[face, 2]
        area = _edge(points, a, b, np.float64(points[c, 0]), np.float64(points[c, 1]))
        if not 0 < abs(area) < np.inf:
            continue
        xs, ys = (points[a, 0], points[b, 0], points[c, 0]), (points[a, 1], points[b, 1], points[c, 1])
        left, right = np.ceil(min(max(min(xs) - 0.5, 0), width)), min(max(max(xs) + 0.5, 0), width)
        top, bottom = np.ceil(min(max(min(ys) - 0.5, 0), height)), min(max(max(ys) + 0.5, 0), height)
        for row in range(int(top), int(bottom)):
            for column in range(int(left), int(right)):
                x, y, pixel = column + 0.5, row + 0.5, row * width + column
                u, v, w = _edge(points, b, c, x, y), _edge(points, c, a, x, y), _edge(points, a, b, x, y)
                if min(u * area, v * area, w * area) >= 0:
                    near = (u * inverse[a] + v * inverse[b] + w * inverse[c]) / area
                    if near > nearness[pixel]:
                        count += nearness[pixel] == 0
                        nearness[pixel], owner[pixel] = near, face

    pixels, corners, weights = (
        np.empty(count, np.int64),
        np.empty((count, 3), np.int32),
        np.empty((count, 2), np.float32),
    )
    hit = 0
    for row in range(height):
        for column in range(width):
            x, y, pixel = column + 0.5, row + 0.5, row * width + column
            if nearness[pixel] > 0:
                a, b, c = faces[owner[pixel], 0], faces[owner[pixel], 1], faces[owner[pixel], 2]
                v, w = _edge(points, c, a, x, y) * inverse[b], _edge(points, a, b, x, y) * inverse[c]
                total = _edge(points, b, c, x, y) * inverse[a] + v + w
                pixels[hit], weights[hit, 0], weights[hit, 1] = pixel, v / total, w / total
                corners[hit, 0], corners[hit, 1], corners[hit, 2] = a, b, c
                hit += 1
    return pixels, corners, weights


@njit(cache=True, nogil=True)
def _blend(values: np.ndarray, corners: np.ndarray, weights: np.ndarray) -> np.ndarray:
    blended = np.empty((len(corners), values.shape[1]), np.float32)
    for hit in range(len(corners)):
        a, b, c = corners[hit, 0], corners[hit, 1], corners[hit, 2]
        for k in range(values.shape[1]):
            first = values[a, k]
            blended[hit, k] = (
                first + weights[hit, 0] * (values[b, k] - first) + weights[hit, 1] * (values[c, k] - first)
            )
    return blended
