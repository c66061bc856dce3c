"""What other photos say of the points that a photo sees.

A large error means a distractor only where the scene is known to be right, because other photos match it.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from nerfstudio_onthego.core.cameras import Camera
from nerfstudio_onthego.uncertainty.errors import NOISE, blur, coarse_error, opened

UNCONFIRMED = 0.4
"""The error to expect where fewer than two other photos see the point."""
_NEAR_WITNESSES, _FAR_WITNESSES = 8, 8
_DEPTH_TOLERANCE = 1.15


@dataclass(frozen=True, kw_only=True, eq=False)
class Comparison:
    """A training photo, and the scene from its place."""

    camera: Camera
    """A pinhole."""
    photo: np.ndarray
    render: np.ndarray
    """[height, width, 3] in 0..1 each, and equal where the photo is not valid."""
    depth: np.ndarray
    """[height, width] along the optical axis."""
    valid: np.ndarray

    @cached_property
    def error(self) -> np.ndarray:
        return coarse_error(self.render, self.photo)

    @cached_property
    def testimony(self) -> np.ndarray:
        """[height, width, 2]: the error round each pixel, and its depth, or 0 if it is not valid."""
        return np.dstack([blur(self.error, 2), self.depth * self.valid])


def choose_witnesses(cameras: Sequence[Camera]) -> list[np.ndarray]:
    """For each camera, the others most like it, and some further off, because a distractor may linger."""
    poses = np.array([[*camera.centre, *camera.to_world[:3, 2]] for camera in cameras])
    spread = np.geomspace(_NEAR_WITNESSES, max(24, len(cameras) // 2), _FAR_WITNESSES, endpoint=False)
    ranks = np.r_[np.arange(_NEAR_WITNESSES), spread.round().astype(int)]
    orders = (np.argsort(np.linalg.norm(poses - pose, axis=1), kind="stable") for pose in poses)
    return [order[order != own][ranks[ranks < len(cameras) - 1]] for own, order in enumerate(orders)]


def expected_log_error(own: Comparison, witnesses: Sequence[Comparison]) -> np.ndarray:
    """[height, width]: the logarithm of the second least error that witnesses have at each pixel's point."""
    lens = own.camera.lens
    points = (lens.unproject(lens.pixel_centres()) * own.depth[..., None]).astype(np.float32)
    least, second = np.full((2, *own.depth.shape), UNCONFIRMED, np.float32)
    for witness in witnesses:
        scaled = cv2.transform(
            points, witness.camera.lens.matrix @ (witness.camera.from_world @ own.camera.to_world)[:3]
        )
        depth = scaled[..., 2].clip(min=1e-6)
        x, y = scaled[..., 0] / depth - 0.5, scaled[..., 1] / depth - 0.5
        error, surface = cv2.split(cv2.remap(witness.testimony, x, y, cv2.INTER_NEAREST))
        same_point = (surface * _DEPTH_TOLERANCE > depth) & (surface < depth * _DEPTH_TOLERANCE)
        error = np.where(same_point, error, np.float32(UNCONFIRMED))
        least, second = np.minimum(least, error), np.minimum(second, np.maximum(least, error))
    # A silhouette's blended depth is no surface, which leaves thin lines that nobody confirms.
    return blur(np.log(opened(second, 2) + NOISE), 1.5)
