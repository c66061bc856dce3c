"""CPU kernels from Gaussians in space to splats in a picture, and back for gradients, eight Gaussians at a time.

A splat's opacity at an offset (dx, dy) from its centre is 2 to the power of

    LEVEL − FALL_X · dx² − FALL_Y · (dy − SLOPE · dx)².

Unlike the usual conic, this completed square cannot exceed LEVEL through rounding, and a column of pixels shares all
but its last term.
"""

import math
from typing import NamedTuple, TypeAlias

import numpy as np
from numba import prange

from nerfstudio_onthego.core.cameras import Camera
from nerfstudio_onthego.splats.gaussians import BLUR, DC, FRUSTUM_MARGIN, MAX_ALPHA, MIN_ALPHA, NEAR, harmonics
from nerfstudio_onthego.splats.lanes import (
    WIDTH,
    Lanes,
    absolute,
    clamp,
    exp2,
    full,
    gather,
    inlined,
    log2,
    parallel_kernel,
    scatter,
    sqrt,
    where,
)

COLUMNS = 12
X, Y, FALL_X, FALL_Y, SLOPE, LEVEL, RED, GREEN, BLUE, DEPTH, REACH_X, REACH_Y = range(COLUMNS)
"""The table of splats. The reaches are half the sides of a splat's bounding box; REACH_X is 0 if it is not drawn."""
PULL_X, PULL_Y = REACH_X, REACH_Y
"""The table of gradients has, in their place, the sums over pixels of the absolute gradients of X and Y."""

MIN_LEVEL = math.log2(MIN_ALPHA)
_LOG2_E = math.log2(math.e)

Vector: TypeAlias = tuple[Lanes, Lanes, Lanes]


_RIGHT, _DOWN, _FORWARD, _CENTRE, _FOCAL, _PRINCIPAL, _SIZE = range(7)


def pinhole(camera: Camera) -> np.ndarray:
    """[7, 3]: a camera as the kernels take it."""
    lens = camera.lens
    intrinsics = (lens.fx, lens.fy, 0), (lens.cx, lens.cy, 0), (lens.width, lens.height, 0)
    return np.array([*camera.to_world[:3].T, *intrinsics], np.float32)


_harmonics = inlined(harmonics)


@inlined
def _dot(a: Vector, b: Vector) -> Lanes:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


@inlined
def _cross(a: Vector, b: Vector) -> Vector:
    return a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]


@inlined
def _times(a: Vector, b: Vector) -> Vector:
    return a[0] * b[0], a[1] * b[1], a[2] * b[2]


@inlined
def _mix(s: Lanes, a: Vector, t: Lanes, b: Vector) -> Vector:
    return s * a[0] + t * b[0], s * a[1] + t * b[1], s * a[2] + t * b[2]


@inlined
def _rotate(w: Lanes, axis: Vector, v: Vector) -> Vector:
    """Turn v by the unit quaternion (w, axis)."""
    turn = _cross(axis, v)
    return _mix(full(1), v, full(2), _mix(w, turn, full(1), _cross(axis, turn)))


@inlined
def _scaled(s: Lanes, a: Vector) -> Vector:
    return s * a[0], s * a[1], s * a[2]


@inlined
def _row(table: np.ndarray, row: int) -> Vector:
    return full(table[row, 0]), full(table[row, 1]), full(table[row, 2])


@inlined
def _gather3(table: np.ndarray, row: int, column: int) -> Vector:
    return gather(table, row, column), gather(table, row, column + 1), gather(table, row, column + 2)


@inlined
def _scatter3(table: np.ndarray, row: int, column: int, drawn: Lanes, v: Vector) -> None:
    scatter(table, row, column, where(drawn, v[0], 0))
    scatter(table, row, column + 1, where(drawn, v[1], 0))
    scatter(table, row, column + 2, where(drawn, v[2], 0))


@inlined
def _exp(x: Lanes) -> Lanes:
    return exp2(clamp(x, full(-30), full(30)) * _LOG2_E)


class _Axis(NamedTuple):
    """A Gaussian along one axis of the picture."""

    tangent: Lanes
    """Of the angle between its centre and the optical axis."""
    inside: Lanes
    """Whether perspective is linearised at the centre itself."""
    jacobian: Vector
    """Pixels per step in the world."""
    spread: Vector
    """Pixels per standard deviation along each of its own axes."""


class _Shape(NamedTuple):
    """What the forward and the backward pass both need. Computing it twice is faster than storing it."""

    direction: Vector
    depth: Lanes
    opacity: Lanes
    sigmas: Vector
    quat_scale: Lanes
    w: Lanes
    axis: Vector
    x: _Axis
    y: _Axis


@inlined
def _along(
    camera: np.ndarray, which: int, offset: Vector, depth: Lanes, w: Lanes, axis: Vector, sigmas: Vector
) -> _Axis:
    side, focal, size = _row(camera, _RIGHT + which), camera[_FOCAL, which], camera[_SIZE, which]
    tangent = _dot(offset, side) / depth
    low = full((-FRUSTUM_MARGIN * size - camera[_PRINCIPAL, which]) / focal)
    high = low + (1 + 2 * FRUSTUM_MARGIN) * size / focal
    zoom = focal / depth
    jacobian = _mix(zoom, side, -1 * zoom * clamp(tangent, low, high), _row(camera, _FORWARD))
    return _Axis(tangent, (tangent > low) & (tangent < high), jacobian, _times(sigmas, _rotate(0 - w, axis, jacobian)))


@inlined
def _shape(gaussians: tuple[np.ndarray, ...], row: int, camera: np.ndarray) -> _Shape:
    means, scales, quats, opacities = gaussians[:4]
    offset = _mix(full(1), _gather3(means, row, 0), full(-1), _row(camera, _CENTRE))
    depth = _dot(offset, _row(camera, _FORWARD))
    closeness = 1 / sqrt(_dot(offset, offset))
    logs = _gather3(scales, row, 0)
    sigmas = _exp(logs[0]), _exp(logs[1]), _exp(logs[2])
    w, axis = gather(quats, row, 0), _gather3(quats, row, 1)
    quat_scale = 1 / sqrt(w * w + _dot(axis, axis))
    w, axis = w * quat_scale, _scaled(quat_scale, axis)
    return _Shape(
        _scaled(closeness, offset),
        depth,
        1 / (1 + _exp(0 - gather(opacities, row, 0))),
        sigmas,
        quat_scale,
        w,
        axis,
        _along(camera, 0, offset, depth, w, axis, sigmas),
        _along(camera, 1, offset, depth, w, axis, sigmas),
    )


@inlined
def _project_lanes(gaussians: tuple[np.ndarray, ...], row: int, camera: np.ndarray, splats: np.ndarray) -> None:
    shape = _shape(gaussians, row, camera)
    p, q = shape.x.spread, shape.y.spread
    variance_x, variance_y, area = _dot(p, p) + BLUR, _dot(q, q) + BLUR, _cross(p, q)
    determinant = _dot(area, area) + BLUR * (variance_x + variance_y - BLUR)  # No cancellation for thin splats.
    x = shape.x.tangent * camera[_FOCAL, 0] + camera[_PRINCIPAL, 0]
    y = shape.y.tangent * camera[_FOCAL, 1] + camera[_PRINCIPAL, 1]
    level = log2(where(shape.opacity < MAX_ALPHA, shape.opacity, MAX_ALPHA))
    squared_reach = (level - MIN_LEVEL) * (2 / _LOG2_E)
    reach_x, reach_y = sqrt(squared_reach * variance_x), sqrt(squared_reach * variance_y)
    half_width, half_height = camera[_SIZE, 0] / 2, camera[_SIZE, 1] / 2
    in_frame = (absolute(x - half_width) < half_width + reach_x) & (absolute(y - half_height) < half_height + reach_y)
    drawn = in_frame & (shape.depth > NEAR) & (determinant < 1e30)  # Every comparison with a NaN fails.

    features_dc, features_rest = gaussians[4:]
    colour = _mix(full(DC), _gather3(features_dc, row, 0), full(0.5), (full(1), full(1), full(1)))
    basis = _harmonics(*shape.direction)
    for term in range(features_rest.shape[1] // 3):
        colour = _mix(full(1), colour, basis[term], _gather3(features_rest, row, 3 * term))

    scatter(splats, row, X, x)
    scatter(splats, row, Y, y)
    scatter(splats, row, FALL_X, _LOG2_E / 2 / variance_x)
    scatter(splats, row, FALL_Y, _LOG2_E / 2 * variance_x / determinant)
    scatter(splats, row, SLOPE, _dot(p, q) / variance_x)
    scatter(splats, row, LEVEL, level)
    scatter(splats, row, RED, where(colour[0] > 0, colour[0], 0))
    scatter(splats, row, GREEN, where(colour[1] > 0, colour[1], 0))
    scatter(splats, row, BLUE, where(colour[2] > 0, colour[2], 0))
    scatter(splats, row, DEPTH, shape.depth)
    scatter(splats, row, REACH_X, where(drawn, reach_x, 0))
    scatter(splats, row, REACH_Y, reach_y)


@inlined
def _differentiate_lanes(
    gaussians: tuple[np.ndarray, ...],
    row: int,
    camera: np.ndarray,
    splats: np.ndarray,
    d_splats: np.ndarray,
    d_gaussians: tuple[np.ndarray, ...],
) -> None:
    d_means, d_scales, d_quats, d_opacities, d_features_dc, d_features_rest = d_gaussians
    shape = _shape(gaussians, row, camera)
    drawn = gather(splats, row, REACH_X) > 0

    # The completed square, from the covariance of the splat.
    fall_x, fall_y, slope = _gather3(splats, row, FALL_X)
    d_fall_x, d_fall_y, d_slope = _gather3(d_splats, row, FALL_X)
    precision_x = fall_x * (2 / _LOG2_E)
    d_variance_y = d_fall_y * fall_y * fall_y * (-2 / _LOG2_E)
    d_covariance = d_slope * precision_x - 2 * slope * d_variance_y
    d_variance_x = slope * slope * d_variance_y - (d_fall_x * fall_x + d_slope * slope) * precision_x

    # The covariance, from scales and rotation. A small turn of the Gaussian is the opposite turn of the Jacobian.
    p, q, u, v = shape.x.spread, shape.y.spread, shape.x.jacobian, shape.y.jacobian
    d_p, d_q = _mix(2 * d_variance_x, p, d_covariance, q), _mix(2 * d_variance_y, q, d_covariance, p)
    _scatter3(d_scales, row, 0, drawn, _mix(full(1), _times(d_p, p), full(1), _times(d_q, q)))
    d_u = _rotate(shape.w, shape.axis, _times(shape.sigmas, d_p))
    d_v = _rotate(shape.w, shape.axis, _times(shape.sigmas, d_q))
    torque = _mix(2 * shape.quat_scale, _cross(d_u, u), 2 * shape.quat_scale, _cross(d_v, v))
    scatter(d_quats, row, 0, where(drawn, 0 - _dot(torque, shape.axis), 0))
    _scatter3(d_quats, row, 1, drawn, _mix(shape.w, torque, full(1), _cross(torque, shape.axis)))

    # The centre moves the splat, and changes the Jacobian.
    forward, closeness = _row(camera, _FORWARD), 1 / shape.depth
    d_x = gather(d_splats, row, X) - where(shape.x.inside, _dot(d_u, forward) * closeness, 0)
    d_y = gather(d_splats, row, Y) - where(shape.y.inside, _dot(d_v, forward) * closeness, 0)
    d_right, d_down = d_x * camera[_FOCAL, 0] * closeness, d_y * camera[_FOCAL, 1] * closeness
    d_depth = gather(d_splats, row, DEPTH) - (_dot(d_u, u) + _dot(d_v, v)) * closeness
    d_depth -= d_right * shape.x.tangent + d_down * shape.y.tangent
    sideways = _mix(d_right, _row(camera, _RIGHT), d_down, _row(camera, _DOWN))
    _scatter3(d_means, row, 0, drawn, _mix(full(1), sideways, d_depth, forward))

    d_opacity = gather(d_splats, row, LEVEL) * _LOG2_E * (1 - shape.opacity)
    scatter(d_opacities, row, 0, where(drawn & (shape.opacity < MAX_ALPHA), d_opacity, 0))

    colour, d_colour = _gather3(splats, row, RED), _gather3(d_splats, row, RED)
    lit = where(colour[0] > 0, 1, 0), where(colour[1] > 0, 1, 0), where(colour[2] > 0, 1, 0)
    d_colour = _times(d_colour, lit)
    _scatter3(d_features_dc, row, 0, drawn, _scaled(full(DC), d_colour))
    basis = _harmonics(*shape.direction)
    for term in range(d_features_rest.shape[1] // 3):
        _scatter3(d_features_rest, row, 3 * term, drawn, _scaled(basis[term], d_colour))


@parallel_kernel
def project(gaussians: tuple[np.ndarray, ...], camera: np.ndarray, splats: np.ndarray) -> None:
    """Fill `splats` [n, COLUMNS] from the fields of `Gaussians`, each as a table [n, columns]."""
    for block in prange((len(splats) + WIDTH - 1) // WIDTH):
        _project_lanes(gaussians, np.intp(block) * WIDTH, camera, splats)


@parallel_kernel
def project_backward(
    gaussians: tuple[np.ndarray, ...],
    camera: np.ndarray,
    splats: np.ndarray,
    d_splats: np.ndarray,
    d_gaussians: tuple[np.ndarray, ...],
) -> None:
    """Fill `d_gaussians`. The viewing direction counts as a constant."""
    for block in prange((len(splats) + WIDTH - 1) // WIDTH):
        _differentiate_lanes(gaussians, np.intp(block) * WIDTH, camera, splats, d_splats, d_gaussians)
