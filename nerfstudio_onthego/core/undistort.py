"""Moving pictures between a real lens and the pinhole that stands in for it."""

from dataclasses import replace
from functools import lru_cache

import cv2
import numpy as np

from nerfstudio_onthego.core.cameras import Lens
from nerfstudio_onthego.core.lens_fit import lattice

MAX_GROWTH = 0.25
"""How far past each border of the photo, as a share of its size, a pinhole reaches. Fisheyes lose the rest."""


@lru_cache(maxsize=8)
def covering_pinhole(lens: Lens) -> Lens:
    """The pinhole with the same focal length whose picture takes in all that `lens` sees."""
    if lens.is_pinhole:
        return lens
    pinhole = replace(lens, distortion=(), fisheye=False, octic=0.0)
    size = np.array([lens.width, lens.height])
    reached = pinhole.project(lens.unproject(lattice(*size))).clip(-MAX_GROWTH * size, (1 + MAX_GROWTH) * size)
    (left, top), (right, bottom) = np.floor(reached.min(0)).tolist(), np.ceil(reached.max(0)).tolist()
    return replace(pinhole, width=int(right - left), height=int(bottom - top), cx=lens.cx - left, cy=lens.cy - top)


@lru_cache(maxsize=8)
def source_pixels(source: Lens, target: Lens) -> np.ndarray:
    """[height, width, 2]: where each pixel of `target` lies in the picture of `source`."""
    return source.project(target.unproject(target.pixel_centres())).astype(np.float32)


def warp(picture: np.ndarray, source: Lens, target: Lens, interpolation: int = cv2.INTER_LINEAR) -> np.ndarray:
    """What `target` would have seen from the same place. Beyond the picture its border repeats."""
    if source == target:
        return picture
    x, y = np.moveaxis(source_pixels(source, target) - 0.5, -1, 0)
    return cv2.remap(picture, x, y, interpolation, borderMode=cv2.BORDER_REPLICATE)


def overlap(source: Lens, target: Lens) -> np.ndarray:
    """[height, width]: which pixels of `target` the picture of `source` covers."""
    pixels = source_pixels(source, target)
    return ((pixels >= 0) & (pixels <= (source.width, source.height))).all(-1)
