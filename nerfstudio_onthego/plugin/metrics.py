"""How close a render is to a photo."""

from collections.abc import Callable
from functools import cache

import torch
from torch import Tensor

from nerfstudio_onthego.core.console import say


def psnr(render: Tensor, photo: Tensor, valid: Tensor) -> Tensor:
    """Over the valid pixels [...] of colours [..., 3] in 0..1."""
    return (
        -10 * (((render - photo).square().mean(-1) * valid).sum() / valid.sum().clamp(min=1)).clamp(min=1e-10).log10()
    )


@cache
def _lpips() -> Callable[[Tensor, Tensor], Tensor] | None:
    from torchmetrics.image.lpip import LearnedPerceptualImagePatchSimilarity

    try:
        return LearnedPerceptualImagePatchSimilarity(normalize=True)
    except OSError as error:
        say(f"LPIPS is left out, because its weights cannot be downloaded ({error}).")
        return None


def image_metrics(render: Tensor, photo: Tensor, valid: Tensor, *, perceptual: bool) -> dict[str, float]:
    """PSNR, SSIM and, if asked for and to be had, LPIPS. Invalid pixels count as matching in the last two."""
    from torchmetrics.functional.image import structural_similarity_index_measure

    pair = [image.permute(2, 0, 1)[None].cpu() for image in (torch.where(valid[..., None], render, photo), photo)]
    ssim = structural_similarity_index_measure(pair[0], pair[1], data_range=1.0)
    metrics = {"psnr": float(psnr(render, photo, valid)), "ssim": float(torch.as_tensor(ssim))}
    if perceptual and (lpips := _lpips()):
        metrics["lpips"] = float(lpips(*pair))
    return metrics
