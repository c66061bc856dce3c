"""Outlines as planes that touch the surface, and the vertices that should lie on them."""

from dataclasses import dataclass
from typing import Self

import cv2
import numpy as np
from numba import njit
from scipy.ndimage import gaussian_filter1d

from u4d_method.rig.projection import in_image, nearest, project, rays
from u4d_method.surface.volume import Silhouette

SPACING = 0.015
"""Metres between an outline's samples."""
_GRAZING = 0.3
"""The cosine to the ray below which a vertex may be on a rim."""
_OUTERMOST = 0.015
"""Vertices are matched from so far outside the outline, which prefers the rim to what lies just inside it."""
_NORMAL_LENGTH = 0.03


@dataclass(frozen=True, eq=False)
class Outline:
    """Samples along the border of all that may be the actor. Each is a plane through the camera."""

    silhouette: Silhouette
    normals: np.ndarray
    """[n, 3], outwards."""
    tangents: np.ndarray
    """[n, 3], along the outline and across the ray."""
    is_own: np.ndarray
    """Whether the border is the actor's, and not that of something before it."""

    @classmethod
    def of(cls, silhouette: Silhouette, place: np.ndarray) -> Self:
        """`place` is roughly where the actor is."""
        camera, pixels, steps = silhouette.camera, [np.zeros((0, 2))], [np.zeros((0, 2))]
        stride = max(round(SPACING * camera.lens.fx / np.linalg.norm(place - camera.centre)), 1)
        allowed = (silhouette.seen | silhouette.hidden) & silhouette.seen.any()
        for contour in cv2.findContours(allowed.view(np.uint8), cv2.RETR_LIST, cv2.CHAIN_APPROX_NONE)[0]:
            if len(contour) >= 12:
                path = contour[:, 0] + 0.5
                pixels.append(gaussian_filter1d(path, 1.0, axis=0, mode="wrap")[::stride])
                steps.append(gaussian_filter1d(path, 2.5, axis=0, order=1, mode="wrap")[::stride])
        inner, along = np.concatenate(pixels), _unit(np.concatenate(steps))
        outwards = along[:, ::-1] * (-1, 1)
        kept = in_image(camera.lens, inner + 2 * outwards) & along.any(1)  # The image's border is no outline.
        inner, along, outwards = inner[kept], along[kept], outwards[kept]
        border = inner + 0.5 * np.abs(outwards).max(1, keepdims=True) * outwards
        direction = _unit(rays(camera, border))
        normals = _unit(np.cross(direction, rays(camera, border + along) - rays(camera, border - along)))
        return cls(silhouette, normals, np.cross(normals, direction), nearest(silhouette.seen, inner - outwards))


@dataclass(frozen=True, eq=False)
class Contacts:
    """Vertices, each with a plane that it should lie on."""

    vertex: np.ndarray
    origins: np.ndarray
    normals: np.ndarray
    distance: np.ndarray
    """How poor the match is, in metres."""

    def gaps(self, vertices: np.ndarray) -> np.ndarray:
        """How far outwards each must move."""
        return np.einsum("ni,ni->n", self.origins - vertices[self.vertex], self.normals)


def find_contacts(outlines: list[Outline], vertices: np.ndarray, normals: np.ndarray) -> Contacts:
    """Each of the actor's own samples must be touched, and no vertex may lie outside."""
    found = []
    for outline in outlines:
        silhouette, camera = outline.silhouette, outline.silhouette.camera
        offsets = vertices - camera.centre
        grazing = np.einsum("ni,ni->n", offsets, normals) ** 2 < _GRAZING**2 * np.einsum("ni,ni->n", offsets, offsets)
        rim = np.flatnonzero(grazing)
        pixels, _ = project(camera, vertices[rim])
        outside = (
            in_image(camera.lens, pixels) & ~nearest(silhouette.seen, pixels) & ~nearest(silhouette.hidden, pixels)
        )
        vertex, sample, distance = _match(
            np.ascontiguousarray(offsets[rim].T, np.float32),
            np.ascontiguousarray(normals[rim].T, np.float32),
            outside,
            outline.normals.astype(np.float32),
            outline.tangents.astype(np.float32),
            outline.is_own,
        )
        found.append((rim[vertex], np.tile(camera.centre, (len(vertex), 1)), outline.normals[sample], distance))
    return Contacts(*map(np.concatenate, zip(*found, strict=True)))


def _unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / (np.linalg.norm(vectors, axis=-1, keepdims=True) + 1e-12)


@njit(cache=True, fastmath=True)
def _match(
    offsets: np.ndarray,
    normals: np.ndarray,
    outside: np.ndarray,
    planes: np.ndarray,
    tangents: np.ndarray,
    is_own: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Takes the vertices as rows of x, y and z, so that the inner loop vectorises."""
    count, none = offsets.shape[1], np.float32(1e3)
    best, its_sample = np.full(count, none), np.zeros(count, np.int32)
    vertex, squares, row = np.zeros(len(planes), np.int64), np.full(len(planes), none), np.empty(count, np.float32)
    for s in range(len(planes) if count else 0):
        (a, b, c), (d, e, f) = planes[s], tangents[s]
        for v in range(count):
            x, y, z = offsets[0, v], offsets[1, v], offsets[2, v]
            out = a * x + b * y + c * z
            turn = np.float32(1) - a * normals[0, v] - b * normals[1, v] - c * normals[2, v]
            rest = (d * x + e * y + f * z) ** 2 + np.float32(2 * _NORMAL_LENGTH**2) * turn
            row[v] = rest + min(out - np.float32(_OUTERMOST), np.float32(0)) ** 2 + max(out, np.float32(0)) ** 2
            its_sample[v] = np.int32(s) if rest + out * out < best[v] else its_sample[v]
            best[v] = min(best[v], rest + out * out)
        if is_own[s]:
            v = vertex[s] = int(row.argmin())
            out = a * offsets[0, v] + b * offsets[1, v] + c * offsets[2, v]
            squares[s] = max(row[v] - min(out - _OUTERMOST, 0) ** 2 + min(out, 0) ** 2, 0)
    samples, vertices = np.flatnonzero(squares < none), np.flatnonzero(outside & (best < none))
    return (
        np.concatenate((vertex[samples], vertices)),
        np.concatenate((samples, its_sample[vertices])),
        np.sqrt(np.abs(np.concatenate((squares[samples], best[vertices])))),
    )
