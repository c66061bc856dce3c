"""From β to pictures."""

import cv2
import numpy as np

WHITE_BETA = 4.5
"""Where β settles on pixels whose dissimilarity is always at its cap."""


def distractor_mask(suspicion: np.ndarray, render: np.ndarray, photo: np.ndarray) -> np.ndarray:
    """[height, width], from β over its threshold and the RGB bytes of a view."""
    return suspicion > 1.3


def uncertainty_picture(beta: np.ndarray) -> np.ndarray:
    """RGB bytes on one scale for all photos: black where certain, through red, to pale yellow."""
    levels = (255 * (beta / WHITE_BETA).clip(0, 1)).round().astype(np.uint8)
    return cv2.applyColorMap(levels, cv2.COLORMAP_INFERNO)[..., ::-1]
