"""The rasteriser in plain torch, every Gaussian against every pixel: the definition that the kernels must match."""

import torch
from torch import Tensor
from torch.nn.functional import normalize

from nerfstudio_onthego.core.cameras import Camera
from nerfstudio_onthego.splats.gaussians import (
    BLUR,
    DC,
    FRUSTUM_MARGIN,
    MAX_ALPHA,
    MIN_ALPHA,
    MIN_TRANSMITTANCE,
    NEAR,
    Gaussians,
    Picture,
    harmonics,
    rotations,
)


def project(gaussians: Gaussians, camera: Camera) -> tuple[Tensor, Tensor, Tensor]:
    """Centres [n, 2] and covariances [n, 2, 2] in pixels, and depths [n]."""
    lens, new = camera.lens, gaussians.means.new_tensor
    focal, principal, size = new([lens.fx, lens.fy]), new([lens.cx, lens.cy]), new([lens.width, lens.height])
    turn = new(camera.to_world[:3, :3]).T
    local = (gaussians.means - new(camera.centre)) @ turn.T
    depths = local[:, 2]
    centres = local[:, :2] / depths[:, None] * focal + principal
    held = centres.clamp(-FRUSTUM_MARGIN * size, (1 + FRUSTUM_MARGIN) * size)
    jacobians = torch.cat([focal.diag().expand(len(local), 2, 2), (principal - held)[..., None]], dim=-1)
    spreads = jacobians / depths[:, None, None] @ turn @ rotations(gaussians.quats) * gaussians.scales.exp()[:, None]
    return centres, spreads @ spreads.mT + new([BLUR, BLUR]).diag(), depths


def shade(gaussians: Gaussians, camera: Camera) -> Tensor:
    """Colours [n, 3] as the camera sees them."""
    directions = normalize(gaussians.means.detach() - gaussians.means.new_tensor(camera.centre))
    basis = torch.stack(harmonics(*directions.T), dim=1)[:, : gaussians.features_rest.shape[1], None]
    return (0.5 + DC * gaussians.features_dc + (basis * gaussians.features_rest).sum(1)).clamp_min(0)


def rasterise(gaussians: Gaussians, camera: Camera, background: Tensor) -> Picture:
    depths, order = project(gaussians, camera)[2].sort(stable=True)
    gaussians = gaussians.select(order[depths > NEAR])
    centres, covariances, depths = project(gaussians, camera)
    offsets = centres.new_tensor(camera.lens.pixel_centres())[:, :, None] - centres
    distances = torch.einsum("hwni,nij,hwnj->hwn", offsets, covariances.inverse(), offsets)
    alphas = gaussians.opacities[:, 0].sigmoid().clamp_max(MAX_ALPHA) * torch.exp(-distances / 2)
    alphas = alphas * (alphas > MIN_ALPHA)
    light = (1 - alphas).cumprod(-1) / (1 - alphas)
    weights = alphas * light * (light > MIN_TRANSMITTANCE)
    accumulation = weights.sum(-1)
    colour = weights @ shade(gaussians, camera) + (1 - accumulation[..., None]) * background
    return Picture(colour.permute(2, 0, 1), weights @ depths, accumulation)
