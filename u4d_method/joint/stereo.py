"""Photo-consistency of a view's pixels with other cameras, at each offset from the coarse shape.

Windows are warped along the shape rather than assumed to face the camera, which is what lets cameras that are 45°
apart be compared at all.
"""

import cv2
import numpy as np

from u4d_method.joint.shots import CoarseView, Picture
from u4d_method.joint.terms import OFFSETS, ON_SHAPE
from u4d_method.rig.pictures import window
from u4d_method.rig.projection import in_image, nearest, project, sample

_PARTNERS = 3
_WIDEST = np.cos(np.radians(85))
_WINDOW = 7
_NOISE_VARIANCE = 1.0


def choose_partners(view: int, pictures: list[Picture], place: np.ndarray) -> list[int]:
    """The other views that look at `place` from the most similar directions."""
    directions = np.array([picture.camera.centre - place for picture in pictures])
    directions /= np.linalg.norm(directions, axis=-1, keepdims=True)
    cosines = directions @ directions[view]
    looks = [in_image(p.camera.lens, project(p.camera, place)[0]) for p in pictures]
    return [int(v) for v in np.argsort(-cosines) if v != view and looks[v] and cosines[v] > _WIDEST][:_PARTNERS]


def correlate(
    own: Picture, region: np.ndarray, points: np.ndarray, other: Picture, its_view: CoarseView
) -> tuple[np.ndarray, np.ndarray]:
    """NCC [sites, offsets] for the points [sites, offsets, 3] behind a region, and how squarely `other` sees each site.

    The NCC is NaN where it does not see the site.
    """
    pixels, depth = project(other.small_camera, points)
    on_shape, towards = pixels[:, ON_SHAPE], other.camera.centre - points[:, ON_SHAPE]
    facing = np.einsum("ni,ni->n", nearest(its_view.normals, on_shape), towards) / np.linalg.norm(towards, axis=-1)
    visible = in_image(other.small_camera.lens, on_shape) & (
        depth[:, ON_SHAPE] < nearest(its_view.front, on_shape) + 0.04
    )
    visible &= facing > 0.15
    box = window(region)
    mask = np.zeros(region[box].shape, np.float32)
    mask[region[box]] = visible
    warped = np.zeros((*mask.shape, len(OFFSETS)), np.float32)
    warped[region[box]] = np.where(visible[:, None], np.nan_to_num(sample(other.small_grey, pixels)) - 128, 0)
    correlation = windowed_ncc(own.small_grey[box] - 128, warped, mask, region[box])
    return np.where(visible[:, None], correlation, np.nan), facing * visible


def windowed_ncc(first: np.ndarray, second: np.ndarray, mask: np.ndarray, at: np.ndarray) -> np.ndarray:
    """Of an image with each channel of another, over the masked pixels of the windows round the pixels `at`.

    `second` is zero outside the mask. Sensor noise is added to the variances, so that blank windows score 0.
    """
    sites = np.flatnonzero(at)

    def total(values: np.ndarray) -> np.ndarray:
        return cv2.boxFilter(values, -1, (_WINDOW, _WINDOW), borderType=cv2.BORDER_CONSTANT).reshape(at.size, -1)[sites]

    count = total(mask) + 1e-6
    mean_a, mean_b = total(first * mask) / count, total(second) / count
    variance_a = (total(first * first * mask) / count - mean_a**2).clip(min=0) + _NOISE_VARIANCE
    variance_b = (total(second * second) / count - mean_b**2).clip(min=0) + _NOISE_VARIANCE
    covariance = total(second * first[..., None]) / count - mean_a * mean_b
    return covariance / np.sqrt(variance_a * variance_b) * np.minimum(2 * count, 1)
