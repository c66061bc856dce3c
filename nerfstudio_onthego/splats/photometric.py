"""The splats' photo loss, absolute error and SSIM under per-pixel weights: a CPU kernel and its torch twin."""

from typing import Any

import numpy as np
import torch
from numba import prange
from torch import Tensor
from torch.nn.functional import conv2d

from nerfstudio_onthego.core.arrays import arrays
from nerfstudio_onthego.splats.lanes import (
    WIDTH,
    Lanes,
    absolute,
    full,
    inlined,
    load,
    parallel_kernel,
    store,
    total,
    where,
)

SSIM_SHARE = 0.2
_C1, _C2 = 1e-4, 9e-4
_RADIUS = 5
_BELL = np.exp(-(np.arange(-_RADIUS, _RADIUS + 1, dtype=np.float32) ** 2) / (2 * 1.5**2))
_WINDOW = _BELL / _BELL.sum()


def photometric_loss(render: Tensor, photo: Tensor, weights: Tensor) -> Tensor:
    """The mean loss of a render [3, h, w] under weights [h, w] in 0..1, which get no gradient.

    The pictures are weighted before SSIM's window blurs them, so a pixel of weight 0 has no say in its neighbours'.
    """
    return photometric_twin(render, photo, weights) if render.is_cuda else _Loss.apply(render, photo, weights)


def photometric_twin(render: Tensor, photo: Tensor, weights: Tensor) -> Tensor:
    weights = weights.detach()
    x, y, window = render * weights, photo * weights, render.new_tensor(_WINDOW).expand(12, 1, 1, -1)
    planes = conv2d(torch.cat([x, y, x * x + y * y, x * y]), window, padding="same", groups=12)
    mean_x, mean_y, squares, product = conv2d(planes, window.mT, padding="same", groups=12).split(3)
    luminance = (2 * mean_x * mean_y + _C1) / (mean_x**2 + mean_y**2 + _C1)
    structure = (2 * (product - mean_x * mean_y) + _C2) / (squares - mean_x**2 - mean_y**2 + _C2)
    return ((1 - SSIM_SHARE) * (x - y).abs() + SSIM_SHARE * weights * (1 - luminance * structure)).mean()


class _Loss(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, *pictures: Tensor) -> Tensor:
        render, photo, weights = arrays(*pictures)
        height, width = weights.shape
        weights = np.pad(weights, ((0, 0), (0, -width % WIDTH)))
        # Rows of x, y, x² + y² and xy, then of three derivatives, amid zeros as wide as the window.
        rows, pitch = height + 2 * _RADIUS, weights.shape[1] + 2 * WIDTH
        moments, slopes = (np.empty((3, rows, planes, pitch), np.float32) for planes in (4, 3))
        for planes in moments, slopes:
            planes[:, :_RADIUS] = planes[:, -_RADIUS:] = 0
        losses, ctx.gradient = torch.empty(3 * height), torch.empty(render.shape)
        _loss_and_gradient(render, photo, weights, moments, slopes, losses.numpy(), ctx.gradient.numpy())
        return losses.sum() / render.size

    @staticmethod
    def backward(ctx: Any, d_loss: Tensor) -> Any:
        return ctx.gradient * (d_loss / ctx.gradient.numel()), None, None


@inlined
def _blur(plane: np.ndarray, start: int, stride: int) -> Lanes:
    blurred = load(plane, start) * _WINDOW[0]
    for tap in range(1, 2 * _RADIUS + 1):
        blurred += load(plane, start + tap * stride) * _WINDOW[tap]
    return blurred


@inlined
def _blur_down(planes: np.ndarray, y: int) -> np.ndarray:
    """[n, pitch]: row y of padded planes [rows, n, pitch], blurred vertically."""
    size = planes.shape[1] * planes.shape[2]
    rows = np.empty(planes.shape[1:], np.float32)
    for at in range(0, size, WIDTH):
        store(rows, at, _blur(planes, y * size + at, size))
    return rows


@inlined
def _weigh_row(render: np.ndarray, photo: np.ndarray, weights: np.ndarray, row: np.ndarray) -> None:
    row[:] = 0
    xs, ys, squares, products = row[0, _RADIUS:], row[1, _RADIUS:], row[2, _RADIUS:], row[3, _RADIUS:]
    for column in range(len(render)):
        x, y = render[column] * weights[column], photo[column] * weights[column]
        xs[column], ys[column], squares[column], products[column] = x, y, x * x + y * y, x * y


@inlined
def _ssim_row(moments: np.ndarray, y: int, weights: np.ndarray, slopes: np.ndarray) -> float:
    """The row's loss. `slopes` gets its derivatives by the blurred x, squares and product."""
    rows, pitch, loss = _blur_down(moments, y), moments.shape[2], full(0)
    own = moments[y + _RADIUS]
    slopes[:] = 0
    for at in range(0, len(weights), WIDTH):
        mean_x, mean_y = _blur(rows, at, 1), _blur(rows, pitch + at, 1)
        squares, product = _blur(rows, 2 * pitch + at, 1), _blur(rows, 3 * pitch + at, 1)
        cross, power = mean_x * mean_y, mean_x * mean_x + mean_y * mean_y
        over_power, over_variance = 1 / (power + _C1), 1 / (squares - power + _C2)
        luminance, structure = (2 * cross + _C1) * over_power, (2 * (product - cross) + _C2) * over_variance
        weight = SSIM_SHARE * load(weights, at)
        error = load(own, _RADIUS + at) - load(own, pitch + _RADIUS + at)
        loss += (1 - SSIM_SHARE) * absolute(error) + weight * (1 - luminance * structure)
        by_luminance, by_structure = weight * structure * over_power, weight * luminance * over_variance
        by_mean = by_luminance * (luminance * mean_x - mean_y) + by_structure * (mean_y - structure * mean_x)
        store(slopes, _RADIUS + at, 2 * by_mean)
        store(slopes, pitch + _RADIUS + at, by_structure * structure)
        store(slopes, 2 * pitch + _RADIUS + at, -2 * by_structure)
    return total(loss)


@inlined
def _gradient_row(slopes: np.ndarray, y: int, own: np.ndarray, weights: np.ndarray, gradient: np.ndarray) -> None:
    rows, pitch = _blur_down(slopes, y), slopes.shape[2]
    for at in range(0, len(weights), WIDTH):
        render, photo = load(own, _RADIUS + at), load(own, pitch + _RADIUS + at)
        sign = where(render > photo, 1, where(render < photo, -1, 0))
        by_ssim = _blur(rows, at, 1) + 2 * render * _blur(rows, pitch + at, 1) + photo * _blur(rows, 2 * pitch + at, 1)
        store(rows, at, ((1 - SSIM_SHARE) * sign + by_ssim) * load(weights, at))  # Later windows start past here.
    for column in range(len(gradient)):
        gradient[column] = rows[0, column]


@parallel_kernel
def _loss_and_gradient(
    render: np.ndarray,
    photo: np.ndarray,
    weights: np.ndarray,
    moments: np.ndarray,
    slopes: np.ndarray,
    losses: np.ndarray,
    gradient: np.ndarray,
) -> None:
    height = len(weights)
    for line in prange(3 * height):
        channel, y = divmod(np.intp(line), height)
        _weigh_row(render[channel, y], photo[channel, y], weights[y], moments[channel, y + _RADIUS])
    for line in prange(3 * height):
        channel, y = divmod(np.intp(line), height)
        losses[line] = _ssim_row(moments[channel], y, weights[y], slopes[channel, y + _RADIUS])
    for line in prange(3 * height):
        channel, y = divmod(np.intp(line), height)
        _gradient_row(slopes[channel], y, moments[channel, y + _RADIUS], weights[y], gradient[channel, y])
