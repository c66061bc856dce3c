"""Tokens that look alike should be about equally uncertain."""

import torch
from torch import Tensor

MIN_COSINE = 0.75
MAX_NEIGHBOURS = 128


def neighbour_moments(beta: Tensor, tokens: Tensor, candidates: Tensor) -> tuple[Tensor, Tensor]:
    """The mean and the variance of β [tokens] over each token and those of the `candidates` most like it."""
    with torch.no_grad():
        unit = torch.nn.functional.normalize(tokens, dim=-1)
        cosines = unit @ unit[candidates].T
        cosines[candidates, torch.arange(len(candidates), device=beta.device)] = -1
        near = cosines > MIN_COSINE
        if len(candidates) >= MAX_NEIGHBOURS:
            near &= cosines >= cosines.topk(MAX_NEIGHBOURS - 1, sorted=False).values.amin(-1, keepdim=True)
        membership = near.to(beta.dtype)
    powers = torch.stack([torch.ones_like(beta), beta, beta.square()], dim=-1)
    count, total, squares = (powers + membership @ powers[candidates]).unbind(-1)
    mean = total / count
    return mean, squares / count - mean.square()
