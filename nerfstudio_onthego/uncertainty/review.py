"""A review: all training photos are compared with the scene at once, and each gets a mask to train by.

β is high wherever the scene fits badly. A review keeps only the part of that which other photos prove to be no fault
of the scene, learns what those places look like, and outlines whatever looks the same and does not match.
"""

from collections.abc import Iterable, Sequence
from typing import Any

import cv2
import numpy as np
import torch
from torch import Tensor, nn

from nerfstudio_onthego.uncertainty.errors import distance_from, unit_of
from nerfstudio_onthego.uncertainty.features import FEATURE_SIZE, Features
from nerfstudio_onthego.uncertainty.outline import Evidence
from nerfstudio_onthego.uncertainty.witnesses import Comparison, choose_witnesses, expected_log_error

_SIDE = 128
"""Every photo's maps are stored at this width and height."""
_MARGIN = 1.5


def _resized(picture: np.ndarray, size: Sequence[int]) -> np.ndarray:
    """To a height and width."""
    shrinks = size[0] <= picture.shape[0] and size[1] <= picture.shape[1]
    interpolation = cv2.INTER_AREA if shrinks else cv2.INTER_LINEAR
    return cv2.resize(picture.astype(np.float32), (size[1], size[0]), interpolation=interpolation)


def _regressors(grid: Tensor) -> Tensor:
    return nn.functional.pad(nn.functional.normalize(grid, dim=-1), (0, 1), value=1.0)


def _weighted(grid: Tensor, shares: np.ndarray) -> Tensor:
    """The regressors [tokens, 385] of a token grid, each times its mean of the `shares` [height, width]."""
    return (_regressors(grid) * grid.new_tensor(_resized(shares, grid.shape[:2]))[..., None]).flatten(0, 1)


class Review(nn.Module):
    progress: Tensor
    """How far training was at the last review; 0 before the first."""
    trust: Tensor
    expected: Tensor
    """[photos, side, side] each: the weights for the scene's loss, and `Evidence.expected`."""
    look: Tensor
    """Maps a token to the share of its kind that are distractors."""

    def __init__(self, photos: int) -> None:
        super().__init__()
        self.register_buffer("progress", torch.zeros((), dtype=torch.double))
        self.register_buffer("trust", torch.ones(photos, _SIDE, _SIDE, dtype=torch.half))
        self.register_buffer("expected", torch.zeros(photos, _SIDE, _SIDE, dtype=torch.half))
        self.register_buffer("look", torch.zeros(FEATURE_SIZE + 1))

    def _load_from_state_dict(self, state: dict[str, Any], prefix: str, *rest: Any) -> None:  # type: ignore[override]
        """A checkpoint of another recipe resumes as one that has had no review yet."""
        super()._load_from_state_dict(self.state_dict(prefix=prefix) | state, prefix, *rest)

    @torch.no_grad()
    def hold(
        self, comparisons: Sequence[Comparison], suspects: Sequence[np.ndarray], features: Features, progress: float
    ) -> None:
        """`suspects` are the pixels of each comparison whose β is high."""
        evidence = [
            Evidence(
                photo=own.photo,
                render=own.render,
                error=own.error,
                expected=expected_log_error(own, [comparisons[other] for other in others]),
            )
            for own, others in zip(comparisons, choose_witnesses([own.camera for own in comparisons]), strict=True)
        ]
        gram = torch.eye(len(self.look), device=self.look.device)
        for view, own in enumerate(comparisons):
            gram += _weighted(features.grid(view), own.valid).T @ _regressors(features.grid(view)).flatten(0, 1)

        def learn_look(masks: Iterable[np.ndarray]) -> None:
            moments = sum(_weighted(features.grid(view), mask).sum(0) for view, mask in enumerate(masks))
            self.look.copy_(torch.linalg.solve(gram, moments))  # Ridge regression.

        def likeness(view: int) -> np.ndarray:
            return self.likeness(features.grid(view), evidence[view].error.shape)

        learn_look(suspect & (seen.surprise > 1) for suspect, seen in zip(suspects, evidence, strict=True))
        # Again, with the parts of distractors that had too little contrast to be proved.
        learn_look((seen.object_odds(likeness(view)) > 0) & (seen.surprise > -1) for view, seen in enumerate(evidence))
        for view, seen in enumerate(evidence):
            mask = seen.outline(likeness(view))
            finer = max(1, round(1 / unit_of(mask)))  # The margin may be less than a pixel of a small comparison.
            trust = (distance_from(mask.repeat(finer, 0).repeat(finer, 1)) / _MARGIN - 0.5).clip(0, 1)
            self.trust[view] = torch.from_numpy(_resized(trust, (_SIDE, _SIDE)))
            self.expected[view] = torch.from_numpy(_resized(seen.expected, (_SIDE, _SIDE)))
        self.progress.fill_(progress)

    def likeness(self, grid: Tensor, size: Sequence[int]) -> np.ndarray:
        """From a view's token grid: how much each pixel looks like a distractor, about 0..1."""
        return _resized((_regressors(grid) @ self.look).numpy(force=True), size)

    def expected_map(self, view: int, size: Sequence[int]) -> np.ndarray:
        return _resized(self.expected[view].numpy(force=True), size)

    def trust_map(self, view: int, size: Sequence[int]) -> Tensor:
        return nn.functional.interpolate(self.trust[view].float()[None, None], tuple(size), mode="bilinear")[0, 0]

    def trust_at(self, views: Tensor, places: Tensor) -> Tensor:
        """For places [patches, h, w, 2] in 0..1 of the views [patches]."""
        column, row = (places * _SIDE).long().unbind(-1)
        return self.trust[views[:, None, None], row, column].float()
