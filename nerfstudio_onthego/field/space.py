"""Folding unbounded space into the unit cube, and rays into stretches of finite length."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

FAR = 1000.0


def contract(points: Tensor) -> Tensor:
    """Mip-NeRF 360's contraction in the maximum norm: [-1, 1]³ fills the middle half of the unit cube."""
    norm = points.abs().amax(-1, keepdim=True).clamp(min=1)
    return points * ((0.5 - 0.25 / norm) / norm) + 0.5


@dataclass(frozen=True, kw_only=True)
class Rays:
    """Rays measured by *arc*, which is close to their length in contracted space.

    Arc equals distance up to a knee one unit past the ray's closest approach to the origin. Beyond, it is linear in
    disparity and reaches infinity one unit later.
    """

    origins: Tensor
    directions: Tensor
    """[rays, 3], unit length."""
    knee: Tensor
    start: Tensor
    stop: Tensor
    """[rays, 1] each, in arc."""

    @classmethod
    def between(cls, origins: Tensor, directions: Tensor, near: Tensor | float, far: Tensor | float = FAR) -> Self:
        knee = 1 + (-(origins * directions).sum(-1, keepdim=True)).clamp(min=0)

        def arc(distance: Tensor | float) -> Tensor:
            reach = (torch.zeros_like(knee) + distance).clamp(max=FAR)
            return torch.minimum(reach, knee) + 1 - 1 / (1 + (reach - knee).clamp(min=0))

        start = arc(near)
        return cls(origins=origins, directions=directions, knee=knee, start=start, stop=arc(far).maximum(start))

    def distances(self, shares: Tensor) -> Tensor:
        """[rays, n] distances at shares of the way from start to stop."""
        arc = torch.addcmul(self.start, shares, self.stop - self.start)
        return torch.minimum(arc, self.knee) - 1 + 1 / (1 - (arc - self.knee).clamp(min=0))

    def points(self, distances: Tensor) -> Tensor:
        return torch.addcmul(self.origins[:, None], self.directions[:, None], distances[..., None])
