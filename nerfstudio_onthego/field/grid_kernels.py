"""The hash grid and its MLP on a CPU. `network.py` holds the plain-torch twin.

Encodings are laid out [level, point, feature] and levels are visited one at a time, so one level's table stays in
cache. The MLP works on blocks whose activations never leave it.
"""

# numba's stubs cannot match starred arguments.
# mypy: disable-error-code="call-arg, arg-type"

from typing import Any

import numpy as np
import torch
from numba import get_num_threads, njit, prange
from torch import Tensor

from nerfstudio_onthego.core.arrays import arrays
from nerfstudio_onthego.field.layout import FEATURES, PRIMES, GridLayout

_BLOCK = 128  # Small enough that BLAS starts no threads of its own.
_PRIME_Y, _PRIME_Z = PRIMES[1:]
_ONE, _HALF, _ZERO = np.float32(1), np.float32(0.5), np.float32(0)


@njit(fastmath=True, forceinline=True, error_model="numpy")
def _cell(points: np.ndarray, index: int, scale: float, side: int, rows: int) -> tuple[tuple, tuple]:
    """The eight rows round a point, and their trilinear weights."""
    px, py, pz = points[index, 0] * scale + _HALF, points[index, 1] * scale + _HALF, points[index, 2] * scale + _HALF
    x, y, z = np.int64(px), np.int64(py), np.int64(pz)
    fx, fy, fz = px - np.float32(x), py - np.float32(y), pz - np.float32(z)
    if side**3 > rows:
        y0, z0, mask = y * _PRIME_Y, z * _PRIME_Z, rows - 1
        y1, z1 = y0 + _PRIME_Y, z0 + _PRIME_Z
        a, b, c, d, x1 = y0 ^ z0, y1 ^ z0, y0 ^ z1, y1 ^ z1, x + 1
        corners = (
            (x ^ a) & mask, (x1 ^ a) & mask, (x ^ b) & mask, (x1 ^ b) & mask,
            (x ^ c) & mask, (x1 ^ c) & mask, (x ^ d) & mask, (x1 ^ d) & mask,
        )  # fmt: skip
    else:
        a = x + side * (y + side * z)
        b, c, d = a + side, a + side * side, a + side * side + side
        corners = (a, a + 1, b, b + 1, c, c + 1, d, d + 1)
        if d + 1 >= rows:
            corners = (
                a % rows, (a + 1) % rows, b % rows, (b + 1) % rows, c % rows, (c + 1) % rows, d % rows, (d + 1) % rows,
            )  # fmt: skip
    gx, wa, wb, wc, wd = _ONE - fx, (_ONE - fy) * (_ONE - fz), fy * (_ONE - fz), (_ONE - fy) * fz, fy * fz
    return corners, (gx * wa, fx * wa, gx * wb, fx * wb, gx * wc, fx * wc, gx * wd, fx * wd)


@njit(fastmath=True, cache=True)
def _encode_level(points: np.ndarray, table: np.ndarray, scale: float, side: int, out: np.ndarray) -> None:
    for index in range(len(points)):
        corners, weights = _cell(points, index, scale, side, len(table) // FEATURES)
        f0 = f1 = f2 = f3 = _ZERO
        for corner in range(8):
            at, weight = np.uint64(corners[corner] * FEATURES), weights[corner]
            f0 += weight * table[at]
            f1 += weight * table[at + np.uint64(1)]
            f2 += weight * table[at + np.uint64(2)]
            f3 += weight * table[at + np.uint64(3)]
        out[index, 0], out[index, 1], out[index, 2], out[index, 3] = f0, f1, f2, f3


@njit(fastmath=True, cache=True)
def _scatter_level(points: np.ndarray, table: np.ndarray, scale: float, side: int, grad: np.ndarray) -> None:
    for index in range(len(points)):
        g0, g1, g2, g3 = grad[index, 0], grad[index, 1], grad[index, 2], grad[index, 3]
        corners, weights = _cell(points, index, scale, side, len(table) // FEATURES)
        for corner in range(8):
            at, weight = np.uint64(corners[corner] * FEATURES), weights[corner]
            table[at] += weight * g0
            table[at + np.uint64(1)] += weight * g1
            table[at + np.uint64(2)] += weight * g2
            table[at + np.uint64(3)] += weight * g3


@njit(parallel=True, cache=True)
def _encode(
    points: np.ndarray,
    table: np.ndarray,
    out: np.ndarray,
    scales: np.ndarray,
    sides: np.ndarray,
    starts: np.ndarray,
    jobs: int,
) -> None:
    for job in prange(jobs):
        first, last = len(points) * job // jobs, len(points) * (job + 1) // jobs
        for level in range(len(out)):
            rows = table[starts[level] * FEATURES : starts[level + 1] * FEATURES]
            _encode_level(points[first:last], rows, scales[level], sides[level], out[level, first:last])


@njit(parallel=True, cache=True)
def _scatter(
    points: np.ndarray, table: np.ndarray, grad: np.ndarray, scales: np.ndarray, sides: np.ndarray, starts: np.ndarray
) -> None:
    """Each level belongs to one thread, so there are no races and results repeat exactly."""
    levels = len(grad)
    for job in prange(levels):
        # Fine levels cost more, so neighbouring jobs take one from each end.
        level = np.int64(job) // 2 if job % 2 == 0 else levels - 1 - np.int64(job) // 2
        rows = table[starts[level] * FEATURES : starts[level + 1] * FEATURES]
        _scatter_level(points, rows, scales[level], sides[level], grad[level])


@njit(fastmath=True, cache=True)
def _hidden_layer(
    encoded: np.ndarray, first: int, weight: np.ndarray, bias: np.ndarray, inputs: np.ndarray, hidden: np.ndarray
) -> None:
    for level in range(len(encoded)):
        block = encoded[level, first:]
        for index in range(len(inputs)):
            for feature in range(FEATURES):
                inputs[index, level * FEATURES + feature] = block[index, feature]
    np.dot(inputs, weight, hidden)
    for index in range(len(hidden)):
        for unit in range(len(bias)):
            hidden[index, unit] = max(hidden[index, unit] + bias[unit], _ZERO)


@njit(parallel=True, fastmath=True, cache=True)
def _decode(encoded: np.ndarray, w1: np.ndarray, b1: np.ndarray, w2: np.ndarray, out: np.ndarray, jobs: int) -> None:
    for job in prange(jobs):
        inputs, hidden = np.empty((_BLOCK, len(w1)), np.float32), np.empty((_BLOCK, len(w2)), np.float32)
        for first in range(job * _BLOCK, len(out), jobs * _BLOCK):
            count = min(_BLOCK, len(out) - first)
            _hidden_layer(encoded, first, w1, b1, inputs[:count], hidden[:count])
            np.dot(hidden[:count], w2, out[first : first + count])


@njit(parallel=True, fastmath=True, cache=True)
def _decode_backward(
    encoded: np.ndarray,
    w1: np.ndarray,
    b1: np.ndarray,
    w2: np.ndarray,
    grad: np.ndarray,
    grad_encoded: np.ndarray,
    grad_w1: np.ndarray,
    grad_b1: np.ndarray,
    grad_w2: np.ndarray,
) -> None:
    """The weights' gradients have one slice a job."""
    for job in prange(len(grad_w1)):
        _decode_blocks_backward(
            encoded, w1, b1, w2, grad, grad_encoded, grad_w1[job], grad_b1[job], grad_w2[job], job, len(grad_w1)
        )


@njit(fastmath=True, cache=True)
def _decode_blocks_backward(
    encoded: np.ndarray,
    w1: np.ndarray,
    b1: np.ndarray,
    w2: np.ndarray,
    grad: np.ndarray,
    grad_encoded: np.ndarray,
    grad_w1: np.ndarray,
    grad_b1: np.ndarray,
    grad_w2: np.ndarray,
    job: int,
    jobs: int,
) -> None:
    all_inputs, all_hidden = np.empty((_BLOCK, len(w1)), np.float32), np.empty((_BLOCK, len(w2)), np.float32)
    all_grad_hidden, step_w1, step_w2 = np.empty_like(all_hidden), np.empty_like(w1), np.empty_like(w2)
    for first in range(job * _BLOCK, len(grad), jobs * _BLOCK):
        count = min(_BLOCK, len(grad) - first)
        inputs, hidden, grad_hidden = all_inputs[:count], all_hidden[:count], all_grad_hidden[:count]
        _hidden_layer(encoded, first, w1, b1, inputs, hidden)
        np.dot(hidden.T, grad[first : first + count], step_w2)
        np.dot(grad[first : first + count], w2.T, grad_hidden)
        for index in range(count):
            for unit in range(len(b1)):
                passed = grad_hidden[index, unit] * np.float32(hidden[index, unit] > 0)
                grad_hidden[index, unit] = passed
                grad_b1[unit] += passed
        np.dot(inputs.T, grad_hidden, step_w1)
        for total, step in ((grad_w1.ravel(), step_w1.ravel()), (grad_w2.ravel(), step_w2.ravel())):
            for at in range(len(total)):
                total[at] += step[at]
        np.dot(grad_hidden, w1.T, inputs)
        for level in range(len(encoded)):
            block = grad_encoded[level, first:]
            for index in range(count):
                for feature in range(FEATURES):
                    block[index, feature] = inputs[index, level * FEATURES + feature]


class GridNetwork(torch.autograd.Function):
    """relu(encode(points) @ w1 + b1) @ w2, on as many levels as `w1` has rows for. Points get no gradient."""

    @staticmethod
    def forward(
        ctx: Any, points: Tensor, table: Tensor, w1: Tensor, b1: Tensor, w2: Tensor, layout: GridLayout
    ) -> Tensor:
        points = points.nan_to_num().clamp(0, 1)  # The kernels check no bounds.
        encoded, out = torch.empty(len(w1) // FEATURES, len(points), FEATURES), torch.empty(len(points), w2.shape[1])
        _encode(*arrays(points, table, encoded), layout.scales, layout.sides, layout.starts, get_num_threads())
        _decode(*arrays(encoded, w1, b1, w2, out), get_num_threads())
        ctx.save_for_backward(points, encoded, w1, b1, w2)
        ctx.layout = layout
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:  # type: ignore[override]
        points, encoded, *weights = ctx.saved_tensors
        layout = ctx.layout
        grad_encoded, grad_table = torch.empty_like(encoded), torch.zeros(layout.starts[-1] * FEATURES)
        grad_weights = [torch.zeros(get_num_threads(), *weight.shape) for weight in weights]
        _decode_backward(*arrays(encoded, *weights, grad, grad_encoded, *grad_weights))
        _scatter(*arrays(points, grad_table, grad_encoded), layout.scales, layout.sides, layout.starts)
        return None, grad_table, *(parts.sum(0) for parts in grad_weights), None
