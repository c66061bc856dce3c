"""The coarse shape: the volume that the silhouettes leave round an actor's bones."""

from dataclasses import dataclass, replace
from typing import Self

import cv2
import numpy as np
from scipy.sparse.csgraph import connected_components
from skimage.measure import marching_cubes

from nerfstudio_onthego.core.cameras import Camera
from u4d_method.priors.body import Actor
from u4d_method.priors.capsules import REACH, capsule_distance
from u4d_method.rig.pictures import corner, signed_distance, window
from u4d_method.rig.projection import in_image, nearest, project, resized, sample
from u4d_method.surface.mesh import Mesh

FAR = 0.04
"""Metres at which signed distances are cut off."""
_ROUNDING = 0.004
"""A body's cross-section is round where silhouettes leave corners, so they combine by a soft maximum this wide."""
_MANY = 10
"""Cameras from which one can be spared."""
_LEAD = float(np.exp(0.006 / _ROUNDING))
"""Among many, one view carves at most 6 mm deeper than the rest."""
_PARDON = 0.02
"""Metres inside a capsule from which no single view can carve."""


@dataclass(frozen=True, eq=False)
class Volume:
    """Signed distances, negative inside, at those cells of a grid that may be near or below the surface."""

    origin: np.ndarray
    spacing: float
    cells: np.ndarray
    distance: np.ndarray
    core: np.ndarray
    """Signed distance to the part that is solid whatever the images say."""

    @property
    def points(self) -> np.ndarray:
        return (self.origin + self.cells * self.spacing).astype(np.float32)

    def with_distance(self, distance: np.ndarray) -> Self:
        return replace(self, distance=distance)

    def surface(self) -> Mesh:
        """Closed, and without crumbs."""
        low = self.cells.min(0) - 1
        grid = np.full(self.cells.max(0) - low + 2, FAR, np.float32)
        grid[*(self.cells - low).T] = np.minimum(self.distance, self.core).clip(-FAR, FAR)
        vertices, faces, _, _ = marching_cubes(grid, 0.0)
        return without_crumbs(Mesh(self.origin + (vertices + low) * self.spacing, faces))


@dataclass(frozen=True, eq=False)
class Silhouette:
    camera: Camera
    seen: np.ndarray
    """Where the image shows the actor."""
    hidden: np.ndarray
    """Where it shows something else that the actor may be behind."""

    @classmethod
    def of(
        cls, camera: Camera, labels: np.ndarray, index: int, depths: list[np.ndarray], strangers: np.ndarray
    ) -> Self:
        """Of the actor whose label is `index` + 1. It may be behind whoever's bones are not well behind its own.

        `depths` are those of each actor's bones. They and `strangers` may have another size than `labels`.
        """
        covers, hidden = [strangers, *(depth < depths[index] + 0.15 for depth in depths)], np.zeros(labels.shape, bool)
        for label, cover in enumerate(covers):
            if label != index + 1 and cover.any():
                hidden |= (cv2.resize(cover.view(np.uint8), labels.shape[::-1]) > 0) & (labels == label)
        return cls(resized(camera, labels.shape), labels == index + 1, hidden)


def without_crumbs(mesh: Mesh) -> Mesh:
    """Drop hollows, and pieces with less than a fiftieth of the largest one's volume."""
    _, piece = connected_components(mesh.adjacency(), directed=False)
    cones = (mesh.face_normals() * (mesh.vertices[mesh.faces[:, 0]] - mesh.vertices.mean(0))).sum(-1)
    volumes = np.bincount(piece[mesh.faces[:, 0]], cones, piece.max() + 1)
    return mesh.keeping(volumes[piece] > 0.02 * volumes.max())


def carve(actor: Actor, frame: int, silhouettes: list[Silhouette], slack: float = 0) -> Volume:
    """`slack` widens the silhouettes by so many metres: the errors of rough masks only ever carve too much."""
    bones, spacing = actor.bones(frame), actor.size / (90 if actor.is_person else 24)
    reach = REACH if actor.is_person else actor.size / 2
    origin, cells = _cells_near(bones, actor.radii + reach, spacing)
    points = (origin + cells * spacing).astype(np.float32)
    standoff, _ = capsule_distance(points, bones, actor.radii)
    core, _ = capsule_distance(points, bones, np.maximum(actor.cores, spacing))

    # One view may be wrong anywhere. So the worst cannot carve well inside a person's capsules, nor, where there are
    # many, much deeper than the rest.
    veto = np.exp((standoff + (_PARDON if actor.is_person else np.inf)).clip(-FAR, FAR) / _ROUNDING)
    weights, worst = np.zeros((2, len(points)), np.float32)

    def total(at: np.ndarray) -> np.ndarray:
        say = np.minimum(worst[at], veto[at])
        return weights[at] + (np.minimum(say, weights[at] * _LEAD) if len(silhouettes) >= _MANY else say)

    witnessed = np.zeros((len(silhouettes), len(points)), bool)
    alive = np.flatnonzero(standoff < reach)
    for view, silhouette in enumerate(silhouettes):
        distance, witnessed[view, alive] = distance_in_view(silhouette, points[alive])
        weight = np.exp((distance - slack).clip(-FAR, FAR) / _ROUNDING)
        weight, worst[alive] = np.minimum(weight, worst[alive]), np.maximum(weight, worst[alive])
        weights[alive] += weight
        alive = alive[(total(alive) < 0.99 * np.exp(FAR / _ROUNDING)) | (core[alive] < spacing)]

    # Views confine a place only across their rays. The less they do so along any one ray, the closer it must keep
    # to the capsules. A whole ring of n cameras scores n/2, and two opposite ones nothing.
    rays = np.array([silhouette.camera.centre for silhouette in silhouettes]) - bones.mean((0, 1))
    rays = (rays / np.linalg.norm(rays, axis=-1, keepdims=True)).astype(np.float32)
    confinement = ((1 - (rays @ rays.T) ** 2) @ witnessed[:, alive]).min(0)
    leeway = np.interp(confinement, [0, 0.75, 1.5, 2.5], [0.005, 0.025, 0.25 * reach, 0.8 * reach])
    distance = np.maximum(_ROUNDING * np.log(total(alive) + 1e-9), standoff[alive] - leeway)
    return Volume(origin, spacing, cells[alive], distance.astype(np.float32), core[alive])


def _cells_near(bones: np.ndarray, radii: np.ndarray, spacing: float) -> tuple[np.ndarray, np.ndarray]:
    """A grid's origin, and its cells in every block of 4³ that the capsules touch."""
    origin, extent = bones.min((0, 1)) - radii.max(), np.ptp(bones, axis=(0, 1)) + 2 * radii.max()
    blocks = 4 * np.indices(np.ceil(extent / spacing / 4).astype(int), np.int16).reshape(3, -1).T
    blocks = blocks[capsule_distance(origin + (blocks + 1.5) * spacing, bones, radii)[0] < 2.6 * spacing]
    return origin, (blocks[:, None] + np.indices((4, 4, 4), np.int16).reshape(3, -1).T).reshape(-1, 3)


def distance_in_view(silhouette: Silhouette, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Metres outside the silhouette's cone, and whether the actor shows there. A view says nothing beyond its image."""
    if not silhouette.seen.any():  # Missed altogether, or hidden by something that has no mask.
        return np.full(len(points), -np.inf, np.float32), np.zeros(len(points), bool)
    pixels, depth = project(silhouette.camera, points)
    lens, allowed = silhouette.camera.lens, silhouette.seen | silhouette.hidden
    box, inside = window(allowed, lens.width // 30), in_image(lens, pixels)
    distance = sample(signed_distance(allowed[box]), pixels - corner(box)) * depth / np.float32(lens.fx)
    return np.where(inside, distance, -np.inf), inside & ~nearest(silhouette.hidden, pixels)
