"""All views' answers for one actor, fused into oriented surface points with a motion."""

from dataclasses import dataclass, fields
from pathlib import Path
from typing import Self

import numpy as np

from nerfstudio_onthego.core.cameras import Camera
from u4d_method.joint.answer import Answer
from u4d_method.joint.shots import Shot
from u4d_method.rig.projection import in_image, nearest, project, rays
from u4d_method.surface.volume import Volume, carve
from u4d_method.tracks.deformation import across
from u4d_method.tracks.parts import PartMotion

_BAND = 0.03
"""Metres in front of and behind a depth map within which it places the surface."""
_HULL_VOTE = 0.5
"""The carved volume's say, against 1 for a depth map that faces the surface."""


@dataclass(frozen=True, eq=False)
class Cloud:
    points: np.ndarray
    normals: np.ndarray
    motion: np.ndarray
    """To the next frame."""

    def reversed(self) -> "Cloud":
        """The points where they arrive, moving back."""
        return Cloud(self.points + self.motion, self.normals, -self.motion)

    def save(self, path: Path) -> None:
        np.savez(path, **{name: values.astype(np.float32) for name, values in vars(self).items()})

    @classmethod
    def load(cls, path: Path) -> Self:
        with np.load(path) as arrays:
            return cls(*(arrays[field.name] for field in fields(cls)))


def fuse(index: int, shots: list[Shot], answers: list[Answer], parts: PartMotion) -> Cloud:
    """For the actor `index` of the shots."""
    views = list(zip(shots, answers, strict=True))
    hull = carve(shots[0].actors[index], shots[0].frame, [shot.silhouette(index, a.labels) for shot, a in views])
    mesh = merge_depths(hull, index + 1, [(shot.now.camera, answer) for shot, answer in views]).surface()
    points, normals = mesh.vertices, mesh.normals()

    weights, metrics, targets = [], [], []
    for shot, answer in views:
        pixels, depth = project(shot.now.camera, points)
        towards = shot.now.camera.centre - points
        facing = (towards * normals).sum(-1) / np.linalg.norm(towards, axis=-1)
        seen = in_image(shot.now.camera.lens, pixels) & (nearest(answer.labels, pixels) == index + 1)
        seen &= np.abs(nearest(answer.depth, pixels) - depth) < 2 * _BAND
        pixels[~seen] = 0
        weights.append(seen * facing.clip(min=0))
        metrics.append(across(rays(shot.later.camera, pixels + nearest(answer.flow, pixels))))
        targets.append(shot.later.camera.centre)
    moved = agree(np.array(targets)[:, None], np.array(metrics), np.array(weights), parts.move(points))
    return Cloud(points, normals, moved - points)


def merge_depths(hull: Volume, label: int, views: list[tuple[Camera, Answer]]) -> Volume:
    """Average the depth maps' signed distances. The carved volume bounds the result, and stands where none saw."""
    points = hull.points
    total, weight = _HULL_VOTE * hull.distance.clip(-_BAND, _BAND), np.full(len(points), _HULL_VOTE, np.float32)
    for camera, answer in views:
        pixels, depth = project(camera, points)
        surface = nearest(answer.depth, pixels)
        seen = in_image(camera.lens, pixels) & (nearest(answer.labels, pixels) == label) & (surface > 0)
        seen = np.flatnonzero(seen & (surface - depth > -_BAND))
        pixels, step = pixels[seen], 0.01 * camera.lens.fx / depth[seen, None]
        slopes = [
            nearest(answer.depth, pixels + step * a) - nearest(answer.depth, pixels - step * a) for a in np.eye(2)
        ]
        facing = 0.02 / np.sqrt(0.02**2 + slopes[0] ** 2 + slopes[1] ** 2)
        total[seen] += facing**2 * np.minimum((surface - depth)[seen] * facing, _BAND)
        weight[seen] += facing**2
    return hull.with_distance(np.maximum(hull.distance, total / weight))


def agree(origins: np.ndarray, metrics: np.ndarray, weights: np.ndarray, expected: np.ndarray) -> np.ndarray:
    """The points [n, 3] on which rays [views, n] agree best. What they leave open stays as `expected`."""
    moved, pulls = expected, np.einsum("vnij,vnj->vni", metrics, origins - expected)
    for scale in (0.01, 0.005, 0.003):
        miss = np.einsum("vnij,nj->vni", metrics, moved - expected) - pulls
        trust = weights / (1 + np.einsum("vni,vni->vn", miss, miss) / scale**2)
        system = np.einsum("vn,vnij->nij", trust, metrics) + 0.05 * np.eye(3)
        moved = expected + np.linalg.solve(system, np.einsum("vn,vni->ni", trust, pulls)[..., None])[..., 0]
    return moved
