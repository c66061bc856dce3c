"""A render's error against a photo, at scales that do not depend on their size. Colours are float32 in 0..1."""

import cv2
import numpy as np

NOISE = 0.01
"""The error below which differences mean nothing."""
_UNITS_A_SIDE = 170
_FEWEST_STATIC, _EXPOSURE_SLACK = 0.1, 0.03
_CHANNEL_MEAN = np.full((1, 3), 1 / 3)


def unit_of(picture: np.ndarray) -> float:
    """Pixels in the unit of all blurs and margins."""
    return float(np.sqrt(picture.shape[0] * picture.shape[1]) / _UNITS_A_SIDE)


def blur(picture: np.ndarray, sigma: float) -> np.ndarray:
    return cv2.GaussianBlur(picture, (0, 0), sigma * unit_of(picture))


def opened(picture: np.ndarray, radius: float) -> np.ndarray:
    """Without the peaks that are narrower than twice the radius."""
    return cv2.morphologyEx(picture, cv2.MORPH_OPEN, np.ones((2 * round(radius * unit_of(picture)) + 1,) * 2))


def distance_from(mask: np.ndarray) -> np.ndarray:
    """[height, width] in units."""
    return cv2.distanceTransform((~mask).astype(np.uint8), cv2.DIST_L2, 3).clip(max=1e5) / unit_of(mask)


def rms(difference: np.ndarray) -> np.ndarray:
    """Over the channels of [height, width, 3]."""
    return np.sqrt(cv2.transform(np.square(difference), _CHANNEL_MEAN))


def coarse_error(render: np.ndarray, photo: np.ndarray) -> np.ndarray:
    """[height, width]. Texture that the render merely lacks mostly cancels in it."""
    return blur(rms(blur(photo - render, 0.8)), 0.8)


def match_exposure(render: np.ndarray, photo: np.ndarray, static: np.ndarray) -> np.ndarray:
    """The render, as bright as the photo on the pixels that are likely `static`.

    Otherwise a photo whose exposure is not learned yet would be one great shadow, be masked, and never learn it.
    """
    if static.mean() < _FEWEST_STATIC:
        return render
    offset = np.median(np.log((photo[static] + NOISE) / (render[static] + NOISE)), axis=0)
    return (render * np.exp(offset - offset.clip(-_EXPOSURE_SLACK, _EXPOSURE_SLACK))).clip(max=1)
