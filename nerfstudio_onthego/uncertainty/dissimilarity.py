"""The paper's modified SSIM: large only where brightness, contrast and structure all disagree."""

from functools import cache

import torch
from torch import Tensor

WINDOW = 5
_C1, _C2 = 1e-4, 9e-4
_CAP = 0.98


@cache
def _band(side: int, device: torch.device) -> Tensor:
    steps = torch.arange(side, device=device)
    return ((steps[:, None] - steps).abs() <= WINDOW // 2).float()


def ssim_factors(render: Tensor, photo: Tensor, valid: Tensor, *, hue: bool = False) -> tuple[Tensor, Tensor, Tensor]:
    """Luminance, contrast and structure [..., h, w] of images [..., h, w, 3].

    The box window is pooled over the channels and takes in only valid pixels inside the image. With `hue`, luminance
    compares mean colours instead of mean greys, so that a green coat differs from a grey wall of its brightness.
    """
    x, y = render.movedim(-1, 0), photo.movedim(-1, 0)
    products = torch.stack([x * x, y * y, x * y]).mean(1)
    layers = torch.cat([x, y, products, torch.ones_like(x[:1])]) * valid
    sums = _band(valid.shape[-2], valid.device) @ layers @ _band(valid.shape[-1], valid.device)
    colour_x, colour_y, (xx, yy, xy) = (sums[:9] / sums[9].clamp(min=1)).split(3)
    x, y = colour_x.mean(0, keepdim=True), colour_y.mean(0, keepdim=True)
    variance_x, variance_y = (xx - x[0] ** 2).clamp(min=0), (yy - y[0] ** 2).clamp(min=0)
    deviations = (variance_x * variance_y).sqrt()
    contrast = (2 * deviations + _C2) / (variance_x + variance_y + _C2)
    structure = (xy - x[0] * y[0] + _C2 / 2) / (deviations + _C2 / 2)
    x, y = (colour_x, colour_y) if hue else (x, y)
    luminance = (2 * (x * y).mean(0) + _C1) / ((x * x + y * y).mean(0) + _C1)
    return luminance, contrast.clamp(max=_CAP), structure.clamp(max=_CAP)


def dissimilarity(render: Tensor, photo: Tensor, valid: Tensor, *, hue: bool = False) -> Tensor:
    """(1 − l)(1 − c)(1 − s), [..., h, w]."""
    luminance, contrast, structure = ssim_factors(render, photo, valid, hue=hue)
    return ((1 - luminance) * (1 - contrast) * (1 - structure)).clamp(min=0)
