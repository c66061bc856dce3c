"""Cameras that were not there."""

import numpy as np

from nerfstudio_onthego.core.cameras import Camera, Lens
from u4d_method.export.instances import y_up
from u4d_method.export.reconstruction import Reconstruction

_FIELD_OF_VIEW = np.radians(40)
_ELEVATION = np.radians(12)


def orbiting(reconstruction: Reconstruction, points: np.ndarray, turn: float, *, side: int, margin: float) -> Camera:
    """An upright, square view that keeps `margin` metres round `points` [n, 3] however far it has turned.

    `turn` counts whole turns from where the points look widest, on the side of the rig's first camera.
    """
    upright = y_up(reconstruction)
    points = upright.apply(points)
    middle = (points.min(0) + points.max(0)) / 2
    distance = (np.linalg.norm(points - middle, axis=1).max() + margin) / np.sin(_FIELD_OF_VIEW / 2)
    across = np.linalg.eigh(np.cov(points[:, ::2].T, bias=True))[1][:, 0]
    x, z = across * np.copysign(1, across @ (upright.apply(reconstruction.camera(0, 0).centre) - middle)[::2])
    angle = np.arctan2(x, z) + 2 * np.pi * turn
    right = np.array([np.cos(angle), 0, -np.sin(angle)])
    forward = -np.array([np.sin(angle) * np.cos(_ELEVATION), np.sin(_ELEVATION), np.cos(angle) * np.cos(_ELEVATION)])
    pose = np.eye(4)
    pose[:3] = upright.inv().apply([right, np.cross(forward, right), forward, middle - distance * forward]).T
    focal = side / 2 / np.tan(_FIELD_OF_VIEW / 2)
    return Camera(Lens(width=side, height=side, fx=focal, fy=focal, cx=side / 2, cy=side / 2), pose)
