"""A mesh's motion to the next frame, from the brightness of all views at once.

Each view is blind along its rays and wherever its clothes are plain. On the deformation graph they fill each other's
gaps, and parts that overlap in an image stay apart.
"""

from dataclasses import dataclass

import cv2
import numpy as np
from numba import njit

from nerfstudio_onthego.core.cameras import Camera
from u4d_method.finish.drawing import Drawing
from u4d_method.rig.projection import nearest, project
from u4d_method.surface.graph import Graph
from u4d_method.surface.mesh import Mesh
from u4d_method.surface.raster import Hits
from u4d_method.tracks.deformation import Deformation, Goal

_ROUNDS = 5
_NOISE = 3.0
"""Grey levels."""
_BLUR, _MISPLACED = 0.7, 0.5
"""Pixels: of the smoothing, and by which an edge may be off without losing its say."""
_PIXEL_WEIGHT, _STIFFNESS = 1e-3, 1.0
_ALONG_NORMAL, _ANY_WAY = 0.1, 0.05
"""The guess's say. Outlines have fixed it along the normal."""
_SHADE_SPREAD = 6
"""Rounds of averaging over neighbours."""
_NUDGE = 0.002
"""Metres, for the projection's slopes."""


def brightness(grey: np.ndarray) -> np.ndarray:
    """[height, width, 3]: a smoothed grey image, and its slopes along x and y."""
    smooth = cv2.GaussianBlur(grey.astype(np.float32), (0, 0), _BLUR)
    return cv2.merge([smooth, *(cv2.Sobel(smooth, -1, x, 1 - x, ksize=1, scale=0.5) for x in (1, 0))])


@dataclass(frozen=True, eq=False)
class Sight:
    """What one view shows of a mesh in a frame, and where to look for it in the next."""

    hits: Hits
    pixels: np.ndarray
    """Of each vertex."""
    now: np.ndarray
    later: np.ndarray
    """Each a `brightness`."""
    later_camera: Camera


def lasting_hits(drawn: Drawing, own: np.ndarray, later: Drawing, own_later: np.ndarray) -> Hits:
    """Those that show the actor alone, now and in the next frame. `own` and `own_later` are its masks."""
    hits = drawn.hits.keeping((own & ~drawn.edges).ravel()[drawn.hits.pixels])
    there = hits.blend(np.column_stack([later.pixels, later.distances]))
    is_plain = nearest(own_later, there) & ~nearest(later.edges, there)
    return hits.keeping(is_plain & later.shows(there, there[:, 2]))


def refine_motion(mesh: Mesh, graph: Graph, ahead: np.ndarray, sights: list[Sight]) -> np.ndarray:
    """Where the vertices go, from the guess `ahead`."""
    whole, normals, averaging = graph.binding(mesh.vertices), mesh.normals(), mesh.averaging()
    pose, some = Deformation.identity(mesh.vertices[graph.nodes]), np.s_[::4]
    links = graph.links(pose.centres, _STIFFNESS)
    start = [Goal.at(whole[some], ahead[some], 1.0), links]
    pose = pose.step(start).step(start)
    metric = _ANY_WAY * np.eye(3) + _ALONG_NORMAL * normals[some, :, None] * normals[some, None]
    guess, shades = Goal(start[0].binding, ahead[some], metric), np.zeros((len(ahead), len(sights)), np.float32)
    for _ in range(_ROUNDS):
        moved = pose.move(whole)
        normal, gradient, sums = np.zeros((len(moved), 3, 3)), np.zeros((len(moved), 3)), np.zeros((*shades.shape, 2))
        for view, sight in enumerate(sights):
            nudged = project(sight.later_camera, moved[:, None] + _NUDGE * np.eye(4, 3, -1))[0]
            hits, shade = (sight.hits.pixels, sight.hits.corners, sight.hits.weights), shades[:, view]
            _linearise(*hits, nudged, sight.pixels, sight.now, sight.later, shade, normal, gradient, sums[:, view])
        # Shading changes slowly over the surface as it turns, which is no motion.
        sums = sums.reshape(len(moved), -1)
        for _ in range(_SHADE_SPREAD):
            sums = averaging @ sums
        shades = (sums[:, ::2] / (sums[:, 1::2] + 1e-3)).astype(np.float32)
        seen = np.flatnonzero(normal.any((1, 2)))
        normal = normal[seen] + np.eye(3)
        target = moved[seen] - np.linalg.solve(normal, gradient[seen, :, None])[..., 0]
        images = Goal(whole[seen], target, _PIXEL_WEIGHT * np.linalg.cholesky(normal).swapaxes(1, 2))
        pose = pose.step([images, pose.soften(guess, 0.01), links])
    return pose.move(whole)


@njit(cache=True, fastmath={"contract", "reassoc", "arcp"}, error_model="numpy")
def _linearise(
    pixels: np.ndarray,
    corners: np.ndarray,
    weights: np.ndarray,
    nudged: np.ndarray,
    starts: np.ndarray,
    now: np.ndarray,
    later: np.ndarray,
    shades: np.ndarray,
    normal: np.ndarray,
    gradient: np.ndarray,
    sums: np.ndarray,
) -> None:
    """Add each pixel's brightness change to its nearest vertex's normal equations, and to its mean change.

    `starts` are the vertices' pixels now. `nudged` [vertices, 4, 2] has them later, then moved along x, y and z.
    """
    height, width, _ = later.shape
    for hit in range(len(pixels)):
        a, b, c = corners[hit, 0], corners[hit, 1], corners[hit, 2]
        v, w, (row, column) = weights[hit, 0], weights[hit, 1], divmod(pixels[hit], now.shape[1])
        u, x, y = 1 - v - w, float(column), float(row)
        for vertex, share in ((a, u), (b, v + 0.0), (c, w + 0.0)):
            x += share * (nudged[vertex, 0, 0] - starts[vertex, 0])
            y += share * (nudged[vertex, 0, 1] - starts[vertex, 1])
        if not (0 <= x < width - 1 and 0 <= y < height - 1):
            continue
        left, top, s, t = int(x), int(y), x % 1, y % 1
        value = dx = dy = 0.0
        for i, j, share in ((0, 0, (1 - s) * (1 - t)), (0, 1, s * (1 - t)), (1, 0, (1 - s) * t), (1, 1, s * t)):
            value += share * later[top + i, left + j, 0]
            dx += share * later[top + i, left + j, 1]
            dy += share * later[top + i, left + j, 2]
        vertex = a if u >= max(v, w) else b if v >= w else c
        change, dx, dy = value - now[row, column, 0], (dx + now[row, column, 1]) / 2, (dy + now[row, column, 2]) / 2
        residual, variance = change - shades[vertex], _NOISE**2 + _MISPLACED**2 * (dx * dx + dy * dy)
        trust = variance / (variance + residual**2)
        sums[vertex, 0] += trust * change
        sums[vertex, 1] += trust
        p = nudged[vertex]
        slopes = (
            (dx * (p[1, 0] - p[0, 0]) + dy * (p[1, 1] - p[0, 1])) / _NUDGE,
            (dx * (p[2, 0] - p[0, 0]) + dy * (p[2, 1] - p[0, 1])) / _NUDGE,
            (dx * (p[3, 0] - p[0, 0]) + dy * (p[3, 1] - p[0, 1])) / _NUDGE,
        )
        if np.isfinite(slopes[0] + slopes[1] + slopes[2]):
            for i in range(3):
                gradient[vertex, i] += trust / variance * slopes[i] * residual
                for j in range(3):
                    normal[vertex, i, j] += trust / variance * slopes[i] * slopes[j]
