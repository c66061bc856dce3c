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


def ssim_factors(render: Tensor, photo: Tensor, valid: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Luminance, contrast and structure [..., h, w] of images [..., h, w, 3].

    The box window is pooled over the channels and takes in only valid pixels inside the image.
    """
    products = torch.stack([render, photo, render * render, photo * photo, render * photo]) @ render.new_full(
        (3,), 1 / 3
    )
    layers = torch.cat([products * valid, valid[None].to(products.dtype)])
    sums = _band(valid.shape[-2], valid.device) @ layers @ _band(valid.shape[-1], valid.device)
    x, y, xx, yy, xy = sums[:5] / sums[5].clamp(min=1)
    variance_x, variance_y = (xx - x * x).clamp(min=0), (yy - y * y).clamp(min=0)
    deviations = (variance_x * variance_y).sqrt()
    luminance = (2 * x * y + _C1) / (x * x + y * y + _C1)
    contrast = (2 * deviations + _C2) / (variance_x + variance_y + _C2)
    structure = (xy - x * y + _C2 / 2) / (deviations + _C2 / 2)
    return luminance, contrast.clamp(max=_CAP), structure.clamp(max=_CAP)


def dissimilarity(render: Tensor, photo: Tensor, valid: Tensor) -> Tensor:
    """(1 − l)(1 − c)(1 − s), [..., h, w]."""
    luminance, contrast, structure = ssim_factors(render, photo, valid)
    return ((1 - luminance) * (1 - contrast) * (1 - structure)).clamp(min=0)
