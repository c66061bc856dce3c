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
from nerfstudio_onthego.uncertainty.errors import match_exposure
from nerfstudio_onthego.uncertainty.features import Features
from nerfstudio_onthego.uncertainty.model import Uncertainty
from nerfstudio_onthego.uncertainty.review import Review
from nerfstudio_onthego.uncertainty.witnesses import Comparison

Draw = Callable[[Camera, int], tuple[Tensor, Tensor]]
"""A camera and a training photo's number to colours [height, width, 3] and depths [height, width]."""
_FEWEST_PIXELS = 2000
_LEAST_SUSPECT = 0.4
"""A β below the gate's threshold, which misses things of low contrast: here witnesses check the suspicion."""


@dataclass(frozen=True, kw_only=True)
class Agenda:
    shares: tuple[float, ...]
    """The shares of the run after which a review is held."""
    pixels: int
    """The most pixels drawn for a photo."""
    total_pixels: int
    """The most for all photos, which bounds a review's time and memory."""

    def is_due(self, review: Review, step: int, steps: int) -> bool:
        """Before that step. A run that resumes with no review behind it catches up."""
        since = step / steps if review.progress else 0
        return any(since <= share < (step + 1) / steps for share in self.shares)

    @torch.no_grad()
    def review(
        self, uncertainty: Uncertainty, views: Sequence[View], features: Features, draw: Draw, progress: float
    ) -> None:
        assert uncertainty.review
        pixels = min(self.pixels, max(self.total_pixels // len(views), _FEWEST_PIXELS))
        # A GPU's scenes are sharp enough to alias at one ray a pixel, and it can afford more.
        oversampling = 3 if uncertainty.threshold.is_cuda else 1
        betas = [uncertainty.beta_map(features.grid(index), 16, 16) for index in range(len(views))]
        bar = max(2 * float(torch.stack(betas).quantile(0.25)), _LEAST_SUSPECT)
        comparisons, suspects = [], []
        for index, view in enumerate(views):
            lens = view.camera.lens
            scale = min(1.0, math.sqrt(pixels / (lens.width * lens.height)))
            width, height = max(1, round(scale * lens.width)), max(1, round(scale * lens.height))
            suspects.append((uncertainty.beta_map(features.grid(index), height, width) > bar).numpy(force=True))
            camera = Camera(lens.resized(oversampling * width, oversampling * height), view.camera.to_world)
            comparisons.append(compare(view, *draw(camera, index), suspects[-1]))
        uncertainty.review.hold(comparisons, suspects, features, progress)


def compare(view: View, colours: Tensor, depths: Tensor, suspect: np.ndarray) -> Comparison:
    """A view beside what was drawn from its place, both at the size of its `suspect` pixels."""
    size = suspect.shape[::-1]

    def reduced(picture: np.ndarray) -> np.ndarray:
        return cv2.resize(picture, size, interpolation=cv2.INTER_AREA)

    photo, valid = reduced(view.rgb) / np.float32(255), reduced(view.valid.astype(np.float32)) > 0.99
    render = match_exposure(reduced(colours.contiguous().numpy(force=True)), photo, valid & ~suspect)
    return Comparison(
        camera=Camera(view.camera.lens.resized(*size), view.camera.to_world),
        photo=np.where(valid[..., None], photo, render),
        render=render,
        depth=cv2.resize(depths.contiguous().numpy(force=True), size, interpolation=cv2.INTER_NEAREST_EXACT),
        valid=valid,
    )
