"""SIFT keypoints, and matching those of two pictures."""

from dataclasses import dataclass

import cv2
import numpy as np
import torch

_UNIT = 512
"""The length of a descriptor, which COLMAP also uses to store them as bytes."""
_MIN_SIMILARITY = 0.85
_CELLS = 8


@dataclass(frozen=True, kw_only=True, eq=False)
class Keypoints:
    pixels: np.ndarray
    """[n, 2]."""
    descriptors: np.ndarray
    """[n, 128] bytes: RootSIFT."""

    def unit_descriptors(self) -> torch.Tensor:
        return torch.nn.functional.normalize(torch.from_numpy(self.descriptors).float())


def detect(rgb: np.ndarray, valid: np.ndarray, count: int, *, size: tuple[int, int]) -> Keypoints:
    """At most `count`, with their pixels scaled to a picture of `size`.

    The cells of a grid take turns to give their strongest, so that one patterned passer-by cannot supply them all.
    """
    sift = cv2.SIFT.create(3 * count, contrastThreshold=0.01, enable_precise_upscale=True)
    found, descriptors = sift.detectAndCompute(cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY), valid.astype(np.uint8))
    if not found:
        return Keypoints(pixels=np.empty((0, 2)), descriptors=np.empty((0, 128), np.uint8))
    shares = (np.array([keypoint.pt for keypoint in found]) + 0.5) / valid.shape[::-1]
    cells = (shares * _CELLS).astype(int) @ (1, _CELLS)
    by_cell = np.lexsort(([-keypoint.response for keypoint in found], cells))
    turns = np.arange(len(found)) - np.searchsorted(cells[by_cell], cells[by_cell])
    kept = by_cell[turns.argsort(kind="stable")[:count]]
    rooted = np.sqrt(descriptors[kept] / descriptors[kept].sum(1, keepdims=True).clip(1))
    return Keypoints(pixels=shares[kept] * size, descriptors=(_UNIT * rooted).round().clip(0, 255).astype(np.uint8))


def match(a: Keypoints, b: Keypoints, *, ratio: float = 1.0) -> np.ndarray:
    """Rows [n, 2] of `a` and `b` that are each other's best match, at most `ratio` as far as the second best."""
    if not len(a.pixels) or not len(b.pixels):
        return np.empty((0, 2), int)
    similarity = (a.unit_descriptors() @ b.unit_descriptors().T).numpy()
    rows, columns = np.arange(len(similarity)), similarity.argmax(1)
    best = similarity[rows, columns]
    kept = (best >= similarity.max(0)[columns]) & (best > _MIN_SIMILARITY)
    if ratio < 1:
        similarity[rows, columns] = -1
        kept &= 1 - best < ratio**2 * (1 - similarity.max(1))
    return np.c_[rows, columns][kept]
