"""An actor's capsules, in space and as a camera sees them."""

from dataclasses import dataclass

import numpy as np
from numba import njit

from nerfstudio_onthego.core.cameras import Camera
from u4d_method.priors.body import Actor
from u4d_method.rig.projection import project

REACH = 0.25
"""Metres by which clothes, hair, feet and worn things may stand off the capsules."""


@dataclass(frozen=True, eq=False)
class BoneMap:
    """For each pixel, the foremost capsule on it, or else the nearest."""

    bone: np.ndarray
    gap: np.ndarray
    """Metres from the capsule's outline: negative inside, infinite beyond `REACH`."""
    depth: np.ndarray
    """Of the bone's axis; infinite beyond `REACH`."""
    along: np.ndarray
    """0 at the bone's first end, 1 at its second."""


def draw_bones(actor: Actor, frame: int, camera: Camera) -> BoneMap:
    pixels, depth = project(camera, actor.bones(frame))
    lens = camera.lens
    return BoneMap(*_draw(pixels, depth, actor.radii, float(lens.fx), lens.height, lens.width, REACH))


def foremost(maps: list[BoneMap]) -> np.ndarray:
    """For each pixel, which of several actors' maps has the foremost capsule on it, or else the nearest."""
    return np.argmin([np.where(found.gap < 0, found.depth - 1e3, found.gap) for found in maps], axis=0)


def capsule_distance(points: np.ndarray, bones: np.ndarray, radii: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Signed distance from points [n, 3] to the nearest capsule, and its index."""
    return _distance(*(np.ascontiguousarray(values, np.float32) for values in (points.T, bones, radii)))


@njit(cache=True, fastmath=True)
def _distance(axes: np.ndarray, bones: np.ndarray, radii: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Takes the points as rows of x, y and z, and has no branch, so that the inner loop vectorises."""
    distance, index = np.full(axes.shape[1], 1e9, np.float32), np.zeros(axes.shape[1], np.int32)
    for b in range(len(bones)):
        ax, ay, az, radius = bones[b, 0, 0], bones[b, 0, 1], bones[b, 0, 2], radii[b]
        dx, dy, dz = bones[b, 1, 0] - ax, bones[b, 1, 1] - ay, bones[b, 1, 2] - az
        inverse = np.float32(1 / (dx * dx + dy * dy + dz * dz + 1e-12))
        for i in range(len(distance)):
            x, y, z = axes[0, i] - ax, axes[1, i] - ay, axes[2, i] - az
            t = min(max((x * dx + y * dy + z * dz) * inverse, np.float32(0)), np.float32(1))
            x, y, z = x - t * dx, y - t * dy, z - t * dz
            found = np.sqrt(x * x + y * y + z * z) - radius
            index[i] = np.int32(b) if found < distance[i] else index[i]
            distance[i] = min(found, distance[i])
    return distance, index


@njit(cache=True)
def _draw(
    ends: np.ndarray, depths: np.ndarray, radii: np.ndarray, focal: float, height: int, width: int, reach: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    bone, along = np.zeros((height, width), np.int32), np.zeros((height, width), np.float32)
    gap, depth = np.full((height, width), np.inf, np.float32), np.full((height, width), np.inf, np.float32)
    for b in range(len(ends)):
        (ax, ay), (bx, by) = ends[b, 0], ends[b, 1]
        if np.isnan(ax + bx):
            continue
        margin = (radii[b] + reach) * focal / min(depths[b, 0], depths[b, 1])
        inverse = 1 / ((bx - ax) ** 2 + (by - ay) ** 2 + 1e-6)
        for row in range(int(max(min(ay, by) - margin, 0)), int(min(max(ay, by) + margin, height))):
            for column in range(int(max(min(ax, bx) - margin, 0)), int(min(max(ax, bx) + margin, width))):
                x, y = column + 0.5 - ax, row + 0.5 - ay
                t = min(max((x * (bx - ax) + y * (by - ay)) * inverse, 0.0), 1.0)
                z = depths[b, 0] + t * (depths[b, 1] - depths[b, 0])
                found = np.sqrt((x - t * (bx - ax)) ** 2 + (y - t * (by - ay)) ** 2) * z / focal - radii[b]
                held = gap[row, column]
                if z < depth[row, column] if found < 0 and held < 0 else found < min(held, reach):
                    bone[row, column], gap[row, column], depth[row, column], along[row, column] = b, found, z, t
    return bone, gap, depth, along
