"""Differentiable pictures of Gaussians through a pinhole: our kernels on a CPU, gsplat's on CUDA."""

import math
from collections.abc import Iterable
from typing import Any

import numba
import numpy as np
import torch
from torch import Tensor

from nerfstudio_onthego.core.arrays import arrays
from nerfstudio_onthego.core.cameras import Camera
from nerfstudio_onthego.splats import blending, projection, tiles
from nerfstudio_onthego.splats.gaussians import BLUR, NEAR, Gaussians, Picture


def rasterise(gaussians: Gaussians, camera: Camera, background: Tensor, *, pull: Tensor | None = None) -> Picture:
    """The picture over a background colour [3], ignoring lens distortion.

    The backward pass fills `pull` [n, 2], if given, with each Gaussian's sum over pixels of the absolute gradient of
    its position in the picture. That is large where pixels pull it different ways, so where one Gaussian is too few.
    """
    if gaussians.means.is_cuda and len(gaussians.means):
        return _rasterise_cuda(gaussians, camera, background, pull)
    picture = _Rasterise.apply(camera, background.cpu(), pull, *(values.cpu() for values in gaussians))
    return Picture(*(plane.to(background.device) for plane in picture))


def _tables(tensors: Iterable[Tensor]) -> tuple[np.ndarray, ...]:
    return arrays(*(tensor.flatten(1) for tensor in tensors))


class _Rasterise(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, camera: Camera, background: Tensor, pull: Tensor | None, *gaussians: Tensor) -> Any:
        width, height = camera.lens.width, camera.lens.height
        pinhole = projection.pinhole(camera)
        splats = np.empty((len(gaussians[0]), projection.COLUMNS), np.float32)
        projection.project(_tables(gaussians), pinhole, splats)
        starts, rows = tiles.list_by_tile(splats, width, height)
        picture = torch.empty(3, height, width), torch.empty(height, width), torch.empty(height, width)
        blending.blend(splats, starts, rows, background.numpy(), arrays(*picture), numba.get_num_threads())
        ctx.save_for_backward(*picture, *gaussians)
        ctx.state = pinhole, splats, starts, rows, pull
        return picture

    @staticmethod
    def backward(ctx: Any, *d_picture: Tensor) -> Any:
        pinhole, splats, starts, rows, pull = ctx.state
        picture, gaussians = ctx.saved_tensors[:3], ctx.saved_tensors[3:]
        d_splats = torch.zeros(splats.shape)
        blending.blend_backward(
            splats, starts, rows, arrays(*picture), arrays(*d_picture), d_splats.numpy(), numba.get_num_threads()
        )
        d_gaussians = [torch.empty(values.shape) for values in gaussians]
        projection.project_backward(_tables(gaussians), pinhole, splats, d_splats.numpy(), _tables(d_gaussians))
        if pull is not None:
            pull.copy_(d_splats[:, projection.PULL_X : projection.PULL_Y + 1])
        return None, None, None, *d_gaussians


def _rasterise_cuda(gaussians: Gaussians, camera: Camera, background: Tensor, pull: Tensor | None) -> Picture:
    import gsplat

    means, lens = gaussians.means, camera.lens
    coefficients = torch.cat([gaussians.features_dc[:, None], gaussians.features_rest], dim=1)
    directions = means.detach() - means.new_tensor(camera.centre)
    colours = gsplat.spherical_harmonics(math.isqrt(coefficients.shape[1]) - 1, directions, coefficients)
    planes, accumulation, details = gsplat.rasterization(
        means,
        gaussians.quats,
        gaussians.scales.exp(),
        gaussians.opacities[:, 0].sigmoid(),
        (colours + 0.5).clamp_min(0),
        viewmats=means.new_tensor(camera.from_world)[None],
        Ks=means.new_tensor(lens.matrix)[None],
        width=lens.width,
        height=lens.height,
        near_plane=NEAR,
        eps2d=BLUR,
        packed=False,
        backgrounds=background[None],
        render_mode="RGB+D",
        absgrad=pull is not None,
    )
    centres = details["means2d"]
    if pull is not None and centres.requires_grad:
        held = [centres]  # gsplat leaves `absgrad` on this object. Its own hook must let go of it, or it leaks.

        def copy_pull(gradient: Tensor) -> None:
            pull.copy_(held.pop().absgrad[0])

        centres.register_hook(copy_pull)
    return Picture(planes[0, ..., :3].permute(2, 0, 1), planes[0, ..., 3], accumulation[0, ..., 0])
