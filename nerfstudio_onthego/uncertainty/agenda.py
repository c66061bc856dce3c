"""When a scene model's reviews are held, and the pictures that are drawn for them."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import cv2
import numpy as np
import torch
from torch import Tensor

from nerfstudio_onthego.capture.views import View
from nerfstudio_onthego.core.cameras import Camera
from nerfstudio_onthego.uncertainty.features import Features
from nerfstudio_onthego.uncertainty.model import Uncertainty
from nerfstudio_onthego.uncertainty.review import Review
from nerfstudio_onthego.uncertainty.witnesses import Comparison

Draw = Callable[[Camera, int], tuple[Tensor, Tensor]]
"""A camera and a training photo's number to colours [height, width, 3] and depths [height, width]."""
_FEWEST_PIXELS = 2000


@dataclass(frozen=True, kw_only=True)
class Agenda:
    shares: tuple[float, ...]
    """The shares of the run after which a review is held."""
    pixels: int
    """The most pixels drawn for a photo."""
    total_pixels: int
    """The most for all photos, which bounds a review's time and memory."""

    def is_due(self, review: Review | None, progress: float) -> bool:
        return review is not None and any(float(review.progress) <= share < progress for share in self.shares)

    @torch.no_grad()
    def review(
        self, uncertainty: Uncertainty, views: Sequence[View], features: Features, draw: Draw, progress: float
    ) -> None:
        assert uncertainty.review
        pixels = min(self.pixels, max(self.total_pixels // len(views), _FEWEST_PIXELS))
        comparisons = [compare(view, index, draw, pixels) for index, view in enumerate(views)]
        suspects = [
            (uncertainty.beta_map(features.grid(index), *own.depth.shape) > uncertainty.threshold).numpy(force=True)
            for index, own in enumerate(comparisons)
        ]
        uncertainty.review.hold(comparisons, suspects, features, progress)


def compare(view: View, index: int, draw: Draw, pixels: int) -> Comparison:
    """A view beside the scene, reduced to about so many pixels."""
    lens = view.camera.lens
    scale = min(1.0, math.sqrt(pixels / (lens.width * lens.height)))
    size = max(1, round(scale * lens.width)), max(1, round(scale * lens.height))
    camera = Camera(lens.resized(*size), view.camera.to_world)
    render, depth = (picture.contiguous().numpy(force=True) for picture in draw(camera, index))
    valid = cv2.resize(view.valid.astype(np.float32), size, interpolation=cv2.INTER_AREA) > 0.99
    photo = cv2.resize(view.rgb, size, interpolation=cv2.INTER_AREA) / np.float32(255)
    photo = np.where(valid[..., None], photo, render)
    return Comparison(camera=camera, photo=photo, render=render, depth=depth, valid=valid)
