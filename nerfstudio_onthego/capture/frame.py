"""The frame in which models work: z up, the subject at the origin, the cameras about one unit from it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.spatial.transform import Rotation

from nerfstudio_onthego.core.cameras import Camera


@dataclass(frozen=True, kw_only=True, eq=False)
class SceneFrame:
    """A similarity from the capture's world: turn and shift, then scale, as nerfstudio's dataparsers do."""

    transform: np.ndarray
    """[3, 4], rigid."""
    scale: float

    @classmethod
    def fitted_to(cls, cameras: Sequence[Camera]) -> Self:
        poses = np.stack([camera.to_world for camera in cameras])
        centres, up = poses[:, :3, 3], -poses[:, :3, 1].mean(0)
        rotation = Rotation.align_vectors([[0, 0, 1]], [up if up.any() else [0, 0, 1]])[0].as_matrix()
        origin = _subject(centres, poses[:, :3, 2])
        # Not the farthest camera: a few stray ones should not shrink the subject.
        radius = np.quantile(np.linalg.norm(centres - origin, axis=1), 0.9)
        return cls(transform=np.c_[rotation, -rotation @ origin], scale=float(1 / radius))

    def points(self, points: np.ndarray) -> np.ndarray:
        return self.scale * (points @ self.transform[:, :3].T + self.transform[:, 3])

    def camera(self, camera: Camera) -> Camera:
        pose = np.eye(4)
        pose[:3, :3], pose[:3, 3] = self.transform[:, :3] @ camera.to_world[:3, :3], self.points(camera.centre)
        return Camera(camera.lens, pose)

    def world_points(self, points: np.ndarray) -> np.ndarray:
        return (points / self.scale - self.transform[:, 3]) @ self.transform[:, :3]

    def world_camera(self, camera: Camera) -> Camera:
        pose = np.eye(4)
        pose[:3, :3], pose[:3, 3] = self.transform[:, :3].T @ camera.to_world[:3, :3], self.world_points(camera.centre)
        return Camera(camera.lens, pose)


def _subject(centres: np.ndarray, forwards: np.ndarray) -> np.ndarray:
    """The point nearest to all optical axes. Where they are parallel or diverge, a point ahead of the cameras."""
    spread = np.linalg.norm(centres - centres.mean(0), axis=1).max()
    ahead = centres.mean(0) + 2 * spread * forwards.mean(0)
    across = np.eye(3) - forwards[:, :, None] * forwards[:, None, :]
    pull = 0.002  # Counts for as much as axes that differ by 2.5°.
    nearest = np.linalg.solve(
        across.mean(0) + pull * np.eye(3), (across @ centres[..., None]).mean(0)[:, 0] + pull * ahead
    )
    in_front = ((nearest - centres) * forwards).sum(1) > 0
    return nearest if in_front.mean() > 0.5 else ahead
