"""Seed points from a COLMAP model, free of what its test photos saw."""

from pathlib import Path

import numpy as np

from nerfstudio_onthego.capture.colmap import IMAGES
from nerfstudio_onthego.capture.records import Capture
from nerfstudio_onthego.core.colmap import read_model, read_points, read_sightings

_MIN_SPREAD = np.sin(np.radians(0.5)) ** 2
"""Rays that are less than a degree apart give no depth."""


def model_points(folder: Path, capture: Capture) -> np.ndarray:
    """[n, 3] in the model's world. Where only some photos train, points are placed anew from their sightings alone."""
    if not capture.test and not capture.unused:
        return read_points(folder)
    training = {photo.listed_as for photo in capture.train} - {photo.listed_as for photo in capture.test}
    cameras, ids, origins, directions = read_model(folder), [np.empty(0, int)], [np.empty((0, 3))], [np.empty((0, 3))]
    for name, (pixels, points) in read_sightings(folder).items():
        if name in training or IMAGES + name in training:
            ids.append(points)
            directions.append(cameras[name].directions(pixels))
            origins.append(np.broadcast_to(cameras[name].centre, (len(points), 3)))
    return _nearest_to_rays(*map(np.concatenate, (ids, origins, directions)))


def _nearest_to_rays(ids: np.ndarray, origins: np.ndarray, directions: np.ndarray) -> np.ndarray:
    """For each id, the point with the least squared distance from its rays."""
    _, owners, counts = np.unique(ids, return_inverse=True, return_counts=True)
    units = directions / np.linalg.norm(directions, axis=1, keepdims=True)
    across = np.eye(3) - units[:, :, None] * units[:, None, :]
    left, right = np.zeros((len(counts), 3, 3)), np.zeros((len(counts), 3, 1))
    np.add.at(left, owners, across)
    np.add.at(right, owners, across @ origins[..., None])
    clear = np.linalg.eigvalsh(np.nan_to_num(left))[:, 0] > _MIN_SPREAD * counts
    return np.linalg.solve(left[clear], right[clear])[..., 0]
