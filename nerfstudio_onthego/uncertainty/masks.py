"""From β to pictures."""

import cv2
import numpy as np
import torch

from nerfstudio_onthego.uncertainty.model import MAX_BETA, relative_error


def distractor_mask(suspicion: np.ndarray, render: np.ndarray, photo: np.ndarray) -> np.ndarray:
    """[height, width], from β over its threshold and the RGB bytes of a view, for runs with no review.

    β says which things are distractors, and the pixels' own errors say where those end.
    """
    error = cv2.medianBlur(relative_error(torch.tensor(render) / 255, torch.tensor(photo) / 255).numpy(), 5)
    mask = (suspicion * np.sqrt(error) > 1).astype(np.uint8)
    disc = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (2 * round(min(mask.shape) / 90) + 1,) * 2)
    return cv2.morphologyEx(cv2.morphologyEx(mask, cv2.MORPH_CLOSE, disc), cv2.MORPH_OPEN, disc) > 0


def uncertainty_picture(beta: np.ndarray) -> np.ndarray:
    """RGB bytes on one scale for all photos: black where certain, through red, to pale yellow."""
    levels = (255 * (beta / MAX_BETA).clip(0, 1)).round().astype(np.uint8)
    return cv2.applyColorMap(levels, cv2.COLORMAP_INFERNO)[..., ::-1]
