"""Marching rays through the proposal grid on a CPU. `proposal.py` holds the plain-torch twin."""

from typing import Any

import numpy as np
import torch
from numba import get_num_threads, njit, prange
from torch import Tensor

from nerfstudio_onthego.field.volume import MAX_LOG_DENSITY

_OPAQUE = np.float32(1e-4)
_ONE, _HALF, _QUARTER, _ZERO = np.float32(1), np.float32(0.5), np.float32(0.25), np.float32(0)
_MAX_LOG = np.float32(MAX_LOG_DENSITY)


@njit(fastmath=True, cache=True, error_model="numpy")
def _lattice_points(ray: np.ndarray, side: int, out: np.ndarray) -> None:
    """Fill [3, bins] with the grid coordinates of one ray's probes. A loop of its own, so that it vectorises."""
    ox, oy, oz, dx, dy, dz, knee, start, stop, jitter = ray
    step, top = (stop - start) / np.float32(out.shape[1]), np.float32(side - 1)
    for index in range(out.shape[1]):
        arc = start + (np.float32(index) + jitter) * step
        distance = min(arc, knee) - _ONE + _ONE / (_ONE - max(arc - knee, _ZERO))
        x, y, z = ox + dx * distance, oy + dy * distance, oz + dz * distance
        inverse = _ONE / max(abs(x), abs(y), abs(z), _ONE)
        scale = (_HALF - _QUARTER * inverse) * inverse
        out[0, index], out[1, index] = (x * scale + _HALF) * top, (y * scale + _HALF) * top
        out[2, index] = (z * scale + _HALF) * top


@njit(fastmath=True, forceinline=True)
def _cell(points: np.ndarray, index: int, side: int) -> tuple[Any, ...]:
    """The first of each of the four pairs of voxels round a probe, their weights, and the weight within a pair."""
    x = min(max(int(points[0, index]), 0), side - 2)
    y = min(max(int(points[1, index]), 0), side - 2)
    z = min(max(int(points[2, index]), 0), side - 2)
    fx, fy, fz = points[0, index] - np.float32(x), points[1, index] - np.float32(y), points[2, index] - np.float32(z)
    at = x + side * (y + side * z)
    pairs = np.uint64(at), np.uint64(at + side), np.uint64(at + side * side), np.uint64(at + side * side + side)
    return pairs, ((_ONE - fy) * (_ONE - fz), fy * (_ONE - fz), (_ONE - fy) * fz, fy * fz), fx


@njit(fastmath=True, cache=True)
def _march_rays(grid: np.ndarray, side: int, rays: np.ndarray, depths: np.ndarray, weights: np.ndarray) -> None:
    bins = depths.shape[1]
    points = np.empty((3, bins), np.float32)
    for ray in range(len(rays)):
        _lattice_points(rays[ray], side, points)
        step, passed = (rays[ray, 8] - rays[ray, 7]) / np.float32(bins), _ONE
        for index in range(bins):
            pairs, shares, fx = _cell(points, index, side)
            log_density = _ZERO
            for pair in range(4):
                low, high = grid[pairs[pair]], grid[pairs[pair] + np.uint64(1)]
                log_density += shares[pair] * (low + fx * (high - low))
            depth = step * np.exp(min(log_density, _MAX_LOG))
            # Nearly all probes are in empty space, where the series is exact in single precision.
            absorbed = depth * (_ONE - _HALF * depth) if depth < 1e-3 else _ONE - np.exp(-depth)
            depths[ray, index], weights[ray, index] = depth, passed * absorbed
            passed *= _ONE - absorbed
            if passed < _OPAQUE:
                break


@njit(parallel=True, cache=True)
def _march(grid: np.ndarray, side: int, rays: np.ndarray, depths: np.ndarray, weights: np.ndarray, jobs: int) -> None:
    for job in prange(jobs):
        first, last = len(rays) * job // jobs, len(rays) * (job + 1) // jobs
        _march_rays(grid, side, rays[first:last], depths[first:last], weights[first:last])


@njit(fastmath=True, cache=True)
def _march_backward(
    side: int, rays: np.ndarray, depths: np.ndarray, weights: np.ndarray, grad: np.ndarray, grid: np.ndarray
) -> None:
    points = np.empty((3, depths.shape[1]), np.float32)
    for ray in range(len(rays)):
        _lattice_points(rays[ray], side, points)
        behind, passed = _ZERO, _ONE
        for index in range(depths.shape[1]):
            behind += grad[ray, index] * weights[ray, index]
        for index in range(depths.shape[1]):
            if depths[ray, index] == 0:
                break
            behind -= grad[ray, index] * weights[ray, index]
            passed -= weights[ray, index]
            change = (grad[ray, index] * passed - behind) * depths[ray, index]
            pairs, shares, fx = _cell(points, index, side)
            for pair in range(4):
                grid[pairs[pair]] += change * shares[pair] * (_ONE - fx)
                grid[pairs[pair] + np.uint64(1)] += change * shares[pair] * fx


class March(torch.autograd.Function):
    """Termination weights [rays, bins]. Each ray is origin, direction, knee, start, stop and jitter."""

    @staticmethod
    def forward(ctx: Any, grid: Tensor, rays: Tensor, bins: int) -> Tensor:
        depths, weights = torch.zeros(len(rays), bins), torch.zeros(len(rays), bins)
        flat = grid.detach().numpy().ravel()
        _march(flat, len(grid), rays.numpy(), depths.numpy(), weights.numpy(), get_num_threads())
        ctx.save_for_backward(rays, depths, weights)
        ctx.side = len(grid)
        return weights

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:  # type: ignore[override]
        grad_grid = torch.zeros(ctx.side, ctx.side, ctx.side)
        rays, depths, weights = (tensor.detach().numpy() for tensor in ctx.saved_tensors)
        _march_backward(ctx.side, rays, depths, weights, grad.contiguous().numpy(), grad_grid.numpy().ravel())
        return grad_grid, None, None
