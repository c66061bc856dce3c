"""A person's likeliest shape inside the carved volume.

The surface touches each outline's ray once. Elsewhere the volume only bounds it, and leaves corners on the limbs and
webs between them. So each bone's capsule is stretched smoothly until the capsules touch every such ray. What lies
beyond them is taken off, unless a silhouette needs it, as it does a skirt or a bag.
"""

from dataclasses import replace

import cv2
import numpy as np
from numba import njit
from scipy.ndimage import binary_opening

from u4d_method.priors.body import ADULT_LENGTH, Actor
from u4d_method.priors.capsules import capsule_distance
from u4d_method.rig.projection import nearest, project, sample
from u4d_method.surface.volume import Silhouette, Volume, distance_in_view

_KNOTS, _MONOMIALS = 7, 10
"""A capsule's stretch is linear between knots along its bone, and quadratic in the direction from it."""
_DEVIATIONS = np.repeat([0.015, 0.02, 0.015], [1, 3, 6])
"""Metres by which a capsule's radius, place and ellipticity are expected to be off."""
_SMOOTH_OVER = 0.1
_NOISE = 0.01
_RAY_SPACING = 0.02
_ON_RAY = 0.006
_MARGIN = 0.004
_ROUNDS = 4
_SOCKET = 0.15
"""Metres from a shoulder or a hip within which its limb may touch the rest."""


def rounded(hull: Volume, actor: Actor, frame: int, silhouettes: list[Silhouette]) -> Volume:
    """With a slit wherever a limb touches something else, so that they can part."""
    slabs, radii, limb = actor.slabs(frame)
    stretch = _fit(hull.surface().vertices, slabs, radii, silhouettes)
    near = np.flatnonzero(hull.distance < 2 * hull.spacing)
    points = hull.points[near].astype(float)
    by_bone = _distances(points, slabs, radii, stretch)
    by_limb = np.array([by_bone[limb == index].min(0) for index in range(limb.max() + 1)])
    excess = by_limb.min(0) - _MARGIN
    needed = _needed(points, excess, silhouettes)

    first, second = ranks = by_limb.argsort(0)[:2]
    slit = 0.6 * hull.spacing - np.ptp(np.take_along_axis(by_limb, ranks, axis=0), axis=0) / 2
    bones = actor.bones(frame)
    for index, (root, *_) in enumerate(actor.limbs, 1):
        beyond = np.linalg.norm(points - bones[root, 0], axis=-1) - _SOCKET * actor.size / ADULT_LENGTH
        slit = np.where((first == index) | (second == index), np.minimum(slit, beyond), slit)
    distance = hull.distance.copy()
    distance[near] = np.max([distance[near], excess - needed, slit - 2 * needed], axis=0)

    # No joint marks the fingertips, so a hand is solid only where the images say so.
    hands = [actor.limbs[side][-1] for side in (0, 2)]
    core, _ = capsule_distance(hull.points, np.delete(bones, hands, axis=0), np.delete(actor.cores, hands))
    return replace(hull, distance=distance, core=np.where(hull.distance > 0, core, np.inf))


def _fit(points: np.ndarray, slabs: np.ndarray, radii: np.ndarray, silhouettes: list[Silhouette]) -> np.ndarray:
    """The stretch [bones, knots, monomials], from the volume's surface. Each ray is touched where it comes closest."""
    on_rays, rays = [np.zeros(0, int)], [np.zeros(0, int)]
    for view, silhouette in enumerate(silhouettes):
        distance, witnessed = distance_in_view(silhouette, points)
        if len(on := np.flatnonzero(witnessed & (distance > -_ON_RAY))):
            on_rays.append(on)
            rays.append(_in_rays(silhouette, points[on]).astype(int) @ (1, 1 << 16) + (view << 32))
    point, ray = np.concatenate(on_rays), np.concatenate(rays)
    stretch = np.zeros((len(slabs), _KNOTS, _MONOMIALS))
    for _ in range(_ROUNDS):
        by_bone = _distances(points, slabs, radii, stretch)
        distance, bone = by_bone.min(0), by_bone.argmin(0)
        order = np.lexsort((distance[point], ray))
        bulging = np.flatnonzero(distance < 0)[::8]
        touching = np.concatenate([point[order[np.diff(ray[order], prepend=-1) > 0]], bulging])
        for index, (slab, radius) in enumerate(zip(slabs, radii, strict=True)):
            stretch[index] = _regress(points[touching[bone[touching] == index]], slab, radius)
    return stretch


def _needed(points: np.ndarray, excess: np.ndarray, silhouettes: list[Silhouette]) -> np.ndarray:
    """Metres that the shape must grow at each point to stop the rays of the silhouettes that it lets through."""
    needed = np.zeros(len(points))
    for silhouette in silhouettes:
        on = np.flatnonzero(distance_in_view(silhouette, points)[1])
        shown = nearest(silhouette.seen, project(silhouette.camera, points[on])[0])
        if shown.any():
            cells = _in_rays(silhouette, points[on])
            closest = np.full(cells.max(0)[::-1].astype(int) + 1, np.inf, np.float32)
            np.minimum.at(closest, tuple(cells[shown, ::-1].astype(int).T), excess[on[shown]])
            lacking = np.nan_to_num(closest, posinf=0).clip(min=0)
            wide = binary_opening(lacking > 0, np.ones((2, 2)))  # Slivers are masks' errors.
            needed[on] = np.maximum(needed[on], 1.5 * sample(cv2.dilate(lacking * wide, np.ones((3, 3))), cells))
    return needed


def _in_rays(silhouette: Silhouette, points: np.ndarray) -> np.ndarray:
    """Where points lie in an image whose pixels are `_RAY_SPACING` apart there."""
    pixels, depth = project(silhouette.camera, points)
    return pixels / (_RAY_SPACING * silhouette.camera.lens.fx / np.median(depth))


def _regress(points: np.ndarray, slab: np.ndarray, radius: float) -> np.ndarray:
    """The likeliest stretch that takes a capsule through the points: Gaussian process regression."""
    design, reach = _design(points, slab)
    places = np.linspace(0, np.linalg.norm(slab[1] - slab[0]), _KNOTS)
    along = np.exp(-0.5 * ((places[:, None] - places) / _SMOOTH_OVER) ** 2) + 0.02 * np.eye(_KNOTS)
    precision = np.kron(np.linalg.inv(along), np.diag(_DEVIATIONS**-2))
    return np.linalg.solve(design.T @ design + _NOISE**2 * precision, design.T @ (reach - radius)).reshape(_KNOTS, -1)


@njit(cache=True, inline="always")
def _place(point: np.ndarray, slab: np.ndarray) -> tuple[float, int, float, tuple[float, ...]]:
    """The distance from a bone, the knot before and the share of the next, and the direction's monomials."""
    x, y, z = point[0] - slab[0, 0], point[1] - slab[0, 1], point[2] - slab[0, 2]
    a, b, c = slab[1, 0] - slab[0, 0], slab[1, 1] - slab[0, 1], slab[1, 2] - slab[0, 2]
    t = min(max((x * a + y * b + z * c) / (a * a + b * b + c * c + 1e-12), 0.0), 1.0)
    x, y, z = x - t * a, y - t * b, z - t * c
    a, b, c = slab[2, 0], slab[2, 1], slab[2, 2]
    a, b, c = a + t * (slab[3, 0] - a), b + t * (slab[3, 1] - b), c + t * (slab[3, 2] - c)
    s = min(max((x * a + y * b + z * c) / (a * a + b * b + c * c + 1e-12), -1.0), 1.0)
    x, y, z = x - s * a, y - s * b, z - s * c
    reach, knot = np.sqrt(x * x + y * y + z * z) + 1e-9, min(int(t * (_KNOTS - 1)), _KNOTS - 2)
    x, y, z, root = x / reach, y / reach, z / reach, np.sqrt(2.0)
    monomials = (1.0, x, y, z, x * x, y * y, z * z, root * x * y, root * x * z, root * y * z)
    return reach, knot, t * (_KNOTS - 1) - knot, monomials


@njit(cache=True)
def _design(points: np.ndarray, slab: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    design, reaches = np.zeros((len(points), _KNOTS * _MONOMIALS)), np.empty(len(points))
    for i in range(len(points)):
        reaches[i], knot, share, monomials = _place(points[i], slab)
        for m in range(_MONOMIALS):
            design[i, _MONOMIALS * knot + m] = (1 - share) * monomials[m]
            design[i, _MONOMIALS * (knot + 1) + m] = share * monomials[m]
    return design, reaches


@njit(cache=True, fastmath=True)
def _distances(points: np.ndarray, slabs: np.ndarray, radii: np.ndarray, stretch: np.ndarray) -> np.ndarray:
    """[bones, points]: from each stretched capsule."""
    distances = np.empty((len(slabs), len(points)))
    for b in range(len(slabs)):
        for i in range(len(points)):
            reach, knot, share, monomials = _place(points[i], slabs[b])
            for m in range(_MONOMIALS):
                reach -= monomials[m] * ((1 - share) * stretch[b, knot, m] + share * stretch[b, knot + 1, m])
            distances[b, i] = reach - radii[b]
    return distances
