"""What the views of one frame establish together, before each is optimised on its own."""

from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from u4d_method.joint.shots import CoarseView, Shot, view_shapes
from u4d_method.priors.capsules import foremost
from u4d_method.rig.projection import lift, nearest, rays
from u4d_method.surface.mesh import RayCaster
from u4d_method.surface.volume import carve
from u4d_method.tracks.parts import PartMotion, fit_parts
from u4d_method.tracks.sparse import describe, follow, sparse_points

_SLACK = 0.005


@dataclass(frozen=True, kw_only=True, eq=False)
class Instant:
    """All views of one frame."""

    shots: list[Shot]
    coarse: list[CoarseView]
    sparse: list[np.ndarray]
    """Each view's sparse points [n, 3]."""
    tracks: list[tuple[np.ndarray, np.ndarray]]
    """Each view's tracks, as starts and ends at working size."""
    motions: list[PartMotion]
    """By actor."""

    @cached_property
    def all_later(self) -> tuple[np.ndarray, np.ndarray]:
        """Every view's next small image, one below the other, and the first row of each."""
        images = [shot.later.small for shot in self.shots]
        width = max(image.shape[1] for image in images)
        stacked = np.vstack([np.pad(image, ((0, 0), (0, width - image.shape[1]), (0, 0)), "edge") for image in images])
        return stacked, np.cumsum([0, *map(len, images)])


def prepare(shots: list[Shot]) -> Instant:
    """Coarse shapes, sparse points, tracks and the bones' motion."""
    actors, frame = shots[0].actors, shots[0].frame
    shapes = [
        carve(a, frame, [shot.silhouette(i, shot.labels) for shot in shots], _SLACK).surface()
        for i, a in enumerate(actors)
    ]
    casters = [RayCaster([shape]) for shape in shapes]
    coarse = [view_shapes(shot, casters) for shot in shots]
    features, tracks = [], []
    for shot in shots:
        now = shot.now
        mask = cv2.resize(shot.labels, now.grey.shape[::-1], interpolation=cv2.INTER_NEAREST_EXACT) > 0
        guess = np.take_along_axis(np.array(shot.joint_flows), foremost(shot.bones)[None, ..., None], axis=0)[0]
        features.append(describe(now.grey, mask))
        tracks.append(follow(now.grey, shot.later.grey, mask, guess * now.scale))
    return Instant(
        shots=shots,
        coarse=coarse,
        sparse=sparse_points([shot.now.camera for shot in shots], features),
        tracks=tracks,
        motions=[_move_parts(index, shots, coarse, tracks) for index in range(len(actors))],
    )


def _move_parts(
    index: int, shots: list[Shot], coarse: list[CoarseView], tracks: list[tuple[np.ndarray, np.ndarray]]
) -> PartMotion:
    points, origins, directions = [], [], []
    for shot, view, (start, end) in zip(shots, coarse, tracks, strict=True):
        small = start / shot.now.scale
        own = (nearest(shot.labels, small) == index + 1) & (nearest(view.labels, small) == index + 1)
        points.append(lift(shot.now.camera, start[own], nearest(view.front, small[own])))
        origins.append(np.tile(shot.later.camera.centre, (own.sum(), 1)))
        directions.append(rays(shot.later.camera, end[own]))
    return fit_parts(shots[0].actors[index], shots[0].frame, *map(np.concatenate, (points, origins, directions)))
