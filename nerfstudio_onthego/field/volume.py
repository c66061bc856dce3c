"""Volume rendering along rays."""

import torch
from torch import Tensor

MAX_LOG_DENSITY = 12.0


def termination_weights(optical_depths: Tensor) -> Tensor:
    """[rays, n]: the chance that a ray ends in each of its stretches."""
    passed = torch.exp(-optical_depths.cumsum(-1))
    return torch.nn.functional.pad(passed[:, :-1], (1, 0), value=1.0) - passed


def distortion_loss(weights: Tensor, positions: Tensor, widths: Tensor) -> Tensor:
    """[rays]: Mip-NeRF 360's Σᵢⱼ wᵢwⱼ|sᵢ − sⱼ| + ⅓ Σᵢ wᵢ²δᵢ for ascending s, in linear time."""
    moments = weights * positions
    between = 2 * (moments * weights.cumsum(-1) - weights * moments.cumsum(-1))
    return (between + weights.square() * widths / 3).sum(-1)


def median_distance(weights: Tensor, distances: Tensor) -> Tensor:
    """[rays, 1]: where half of what the ray meets lies before it, which unlike the mean is always on a surface."""
    total = weights.cumsum(-1)
    return distances.gather(-1, (total < total[:, -1:] / 2).sum(-1, keepdim=True))
