"""Small operations on pictures that several stages need."""

import cv2
import numpy as np

Window = tuple[slice, slice]


def halve(image: np.ndarray) -> np.ndarray:
    height, width = image.shape[:2]
    return cv2.resize(image, ((width + 1) // 2, (height + 1) // 2), interpolation=cv2.INTER_AREA)


def grey(image: np.ndarray) -> np.ndarray:
    return cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)


def grow(mask: np.ndarray, pixels: float) -> np.ndarray:
    disc = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (2 * round(pixels) + 1,) * 2)
    return cv2.dilate(mask.astype(np.uint8), disc) > 0


def window(mask: np.ndarray, margin: int = 0) -> Window:
    """The rows and columns that hold a mask, which must not be empty."""
    left, top, width, height = cv2.boundingRect(mask.astype(np.uint8))
    return np.s_[max(top - margin, 0) : top + height + margin, max(left - margin, 0) : left + width + margin]


def corner(box: Window) -> np.ndarray:
    return np.array([box[1].start, box[0].start], np.float32)


def warp(image: np.ndarray, flow: np.ndarray, origin: np.ndarray | tuple[int, int] = (0, 0)) -> np.ndarray:
    """What `image` shows where `flow` points. The flow's first pixel is the image's pixel `origin` (x, y)."""
    x, y = (np.arange(side, dtype=np.float32) + at for side, at in zip(flow.shape[1::-1], origin, strict=True))
    return cv2.remap(image, flow[..., 0] + x, flow[..., 1] + y[:, None], cv2.INTER_LINEAR, None, cv2.BORDER_REPLICATE)


def extend(values: np.ndarray, known: np.ndarray) -> np.ndarray:
    """Give every pixel the value of the nearest known one."""
    _, owner = cv2.distanceTransformWithLabels((~known).view(np.uint8), cv2.DIST_L2, 3, labelType=cv2.DIST_LABEL_PIXEL)
    return values[known][owner - 1]


def signed_distance(mask: np.ndarray) -> np.ndarray:
    """Pixels to the mask's outline, negative inside. The image's border is no outline."""
    outside, inside = (cv2.distanceTransform(side.view(np.uint8), cv2.DIST_L2, 5) for side in (~mask, mask))
    return np.where(mask, 0.5 - inside, outside - 0.5).clip(-1e4, 1e4)
