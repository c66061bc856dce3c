"""Differences in exposure and white balance between the training photos."""

import torch
from torch import Tensor, nn


class Exposure(nn.Module):
    """A gain for each photo and channel. Their geometric mean is 1, so the Gaussians hold the average photo's look."""

    def __init__(self, photos: int) -> None:
        super().__init__()
        self.log_gains = nn.Parameter(torch.zeros(photos, 3))

    def forward(self, colour: Tensor, photo: int) -> Tensor:
        """A picture [3, h, w] as that photo would show it."""
        return colour * (self.log_gains[photo] - self.log_gains.mean(0)).exp()[:, None, None]
