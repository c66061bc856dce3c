"""The outline of a photo's distractors and their shadows: log odds for each pixel, then a graph cut."""

from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from nerfstudio_onthego.uncertainty.errors import NOISE, blur, distance_from, opened, rms, unit_of

_FAINTEST_SHADOW = 0.1
"""The darkening, as a logarithm, that counts as a shadow where the scene fits perfectly."""
_SHADOW_REACH = 16
"""Within this distance of a distractor, less is needed."""
_BLACK, _EDGE_CONTRAST = 0.04, 0.035
_BELOW, _BESIDE = np.array([[0, 0, 0], [0, 0, 0], [0, 1, 0]]), np.array([[0, 0, 0], [0, 0, 1], [0, 0, 0]])


@dataclass(frozen=True, kw_only=True, eq=False)
class Evidence:
    """Pictures of one size."""

    photo: np.ndarray
    render: np.ndarray
    error: np.ndarray
    """Their coarse error."""
    expected: np.ndarray
    """The logarithm of the error that other photos have there."""

    @property
    def surprise(self) -> np.ndarray:
        return np.log(self.error + NOISE) - self.expected

    @cached_property
    def _mismatch(self) -> np.ndarray:
        coarse, fine = (np.log(error + NOISE) for error in (self.error, blur(rms(self.photo - self.render), 0.4)))
        return 1.5 * (fine + 2.5).clip(max=1) + 0.5 * (coarse + 3).clip(-2, 1) + 0.4 * self.surprise.clip(-1, 2.5)

    def object_odds(self, likeness: np.ndarray) -> np.ndarray:
        """No error is enough alone: the place must also look like the distractors, which `likeness` in 0..1 says."""
        return self._mismatch + 7 * likeness.clip(0, 0.7) - 3.6

    def shadow_odds(self, objects: np.ndarray) -> np.ndarray:
        """A shadow looks like what it falls on, so only a darkening that other photos lack gives it away."""
        lit, seen = (
            np.log(blur(cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY), 0.5) + _BLACK) for rgb in (self.render, self.photo)
        )
        nearness = np.exp(-np.square(distance_from(opened(objects.astype(np.uint8), 2) > 0) / _SHADOW_REACH))
        needed = (_FAINTEST_SHADOW + 2 * np.exp(self.expected - lit)) * (1 - 0.7 * nearness)
        ratios = np.log((blur(self.render, 1) + _BLACK) / (blur(self.photo, 1) + _BLACK))
        tint = rms(ratios - ratios.mean(-1, keepdims=True))  # A shadow dims all channels about alike.
        return 12 * ((lit - seen).clip(-0.1, 0.4) - needed - 1.5 * tint) + 0.5 * (self.surprise.clip(-1, 1.5) - 1)

    def outline(self, likeness: np.ndarray) -> np.ndarray:
        """True on distractors and shadows."""
        odds = self.object_odds(likeness)
        return cut(np.maximum(odds, self.shadow_odds(odds > 0)), *border_costs(self.photo))


def border_costs(photo: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The cost of parting each pixel from the one below and from the one beside: least along the photo's edges."""
    below, beside = (np.exp(-np.square(rms(np.roll(photo, -1, axis) - photo) / _EDGE_CONTRAST)) for axis in (0, 1))
    return unit_of(photo) * (1.6 + 4 * below), unit_of(photo) * (1.6 + 4 * beside)


def cut(odds: np.ndarray, below: np.ndarray, beside: np.ndarray) -> np.ndarray:
    """The mask with the greatest sum of odds inside it, less the cost of its border."""
    import maxflow

    graph = maxflow.GraphFloat(odds.size, 2 * odds.size)
    nodes = graph.add_grid_nodes(odds.shape)
    graph.add_grid_edges(nodes, below, _BELOW, symmetric=True)
    graph.add_grid_edges(nodes, beside, _BESIDE, symmetric=True)
    graph.add_grid_tedges(nodes, (-odds).clip(min=0), odds.clip(min=0))
    graph.maxflow()
    return graph.get_grid_segments(nodes)
