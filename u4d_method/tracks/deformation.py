"""Piecewise rigid deformation, fitted by Gauss-Newton. It moves both a body's bones and a mesh's graph."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from numba import njit
from scipy.linalg import solveh_banded
from scipy.spatial.transform import Rotation


@dataclass(frozen=True, eq=False)
class Binding:
    """Points at rest [n, 3], each a weighted sum of where some parts [n, k] take it."""

    points: np.ndarray
    parts: np.ndarray
    weights: np.ndarray

    @classmethod
    def rigid(cls, points: np.ndarray, parts: np.ndarray) -> Self:
        return cls(points, parts[:, None], np.ones((len(points), 1)))

    @classmethod
    def difference(cls, points: np.ndarray, pairs: np.ndarray) -> Self:
        """How far two parts tear each point apart: a goal of zero holds them together there."""
        return cls(points, pairs, np.tile([1.0, -1.0], (len(points), 1)))

    def __getitem__(self, index: np.ndarray | slice) -> "Binding":
        return Binding(self.points[index], self.parts[index], self.weights[index])

    @cached_property
    def arrays(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """As the kernels take them."""
        points, weights = (np.ascontiguousarray(values, float) for values in (self.points, self.weights))
        return points, np.ascontiguousarray(self.parts, np.int64), weights

    @cached_property
    def spread(self) -> int:
        """The most by which the numbers of one point's parts differ."""
        columns = np.ascontiguousarray(self.parts.T)
        return int((columns.max(0) - columns.min(0)).max(initial=0))


@dataclass(frozen=True, eq=False)
class Goal:
    """Minimise ‖metric · (moved point − target)‖² over the points."""

    binding: Binding
    target: np.ndarray
    metric: np.ndarray
    """[n, rows, 3]"""

    @classmethod
    def at(cls, binding: Binding, target: np.ndarray | float, weight: np.ndarray | float) -> Self:
        count = len(binding.points)
        metric = np.broadcast_to(weight, count)[:, None, None] * np.eye(3)
        return cls(binding, np.broadcast_to(target, (count, 3)), metric)

    @classmethod
    def on_planes(cls, binding: Binding, points: np.ndarray, normals: np.ndarray, weight: np.ndarray) -> Self:
        return cls(binding, points, (weight[:, None] * normals)[:, None])


@dataclass(frozen=True, eq=False)
class Deformation:
    """Each part turns about its centre, which goes to its place."""

    centres: np.ndarray
    places: np.ndarray
    rotations: np.ndarray

    @classmethod
    def identity(cls, centres: np.ndarray) -> Self:
        return cls(centres, centres, np.tile(np.eye(3), (len(centres), 1, 1)))

    def move(self, binding: Binding) -> np.ndarray:
        return _move(*binding.arrays, self.centres, self.places, self.rotations)

    def turn(self, binding: Binding, directions: np.ndarray) -> np.ndarray:
        """What becomes of directions [n, 3] at the binding's points."""
        nowhere = np.zeros_like(self.centres)
        return Deformation(nowhere, nowhere, self.rotations).move(replace(binding, points=directions))

    def soften(self, goal: Goal, scale: float) -> Goal:
        """Reweight for a Cauchy loss: points that miss by much more than `scale` lose their say."""
        miss = np.einsum("nij,nj->ni", goal.metric, self.move(goal.binding) - goal.target)
        squared = (miss**2).sum(-1) / ((goal.metric**2).sum(1).max(-1) + 1e-12)
        return replace(goal, metric=goal.metric / np.sqrt(1 + squared / scale**2)[:, None, None])

    def step(self, goals: list[Goal], damping: float = 1e-4) -> Self:
        """One Gauss-Newton step. It is fastest where parts that share points have close numbers."""
        width = max(goal.binding.spread for goal in goals) + 1
        band, gradient = np.zeros((6 * len(self.centres), 6 * width)), np.zeros(6 * len(self.centres))
        band[:, 0] = damping
        for goal in goals:
            miss, metric = self.move(goal.binding) - goal.target, np.ascontiguousarray(goal.metric, float)
            _accumulate(*goal.binding.arrays, self.centres, self.rotations, miss, metric, band, gradient)
        solution = solveh_banded(band.T, gradient, lower=True, overwrite_ab=True, check_finite=False)
        turn, shift = np.hsplit(-solution.reshape(-1, 6), 2)
        return replace(
            self, places=self.places + shift, rotations=Rotation.from_rotvec(turn).as_matrix() @ self.rotations
        )


def across(directions: np.ndarray) -> np.ndarray:
    """[n, 3, 3]: the metrics that measure distance from rays."""
    unit = directions / np.linalg.norm(directions, axis=-1, keepdims=True)
    return np.eye(3) - unit[:, :, None] * unit[:, None, :]


@njit(cache=True, inline="always")
def _turned(rotation: np.ndarray, point: np.ndarray, centre: np.ndarray) -> tuple[float, float, float]:
    x, y, z = point[0] - centre[0], point[1] - centre[1], point[2] - centre[2]
    return (
        rotation[0, 0] * x + rotation[0, 1] * y + rotation[0, 2] * z,
        rotation[1, 0] * x + rotation[1, 1] * y + rotation[1, 2] * z,
        rotation[2, 0] * x + rotation[2, 1] * y + rotation[2, 2] * z,
    )


@njit(cache=True, fastmath=True)
def _move(
    points: np.ndarray,
    parts: np.ndarray,
    weights: np.ndarray,
    centres: np.ndarray,
    places: np.ndarray,
    rotations: np.ndarray,
) -> np.ndarray:
    moved = np.zeros_like(points)
    for n in range(len(points)):
        for k in range(parts.shape[1]):
            part = parts[n, k]
            arm = _turned(rotations[part], points[n], centres[part])
            for i in range(3):
                moved[n, i] += weights[n, k] * (arm[i] + places[part, i])
    return moved


@njit(cache=True, fastmath=True)
def _accumulate(
    points: np.ndarray,
    parts: np.ndarray,
    weights: np.ndarray,
    centres: np.ndarray,
    rotations: np.ndarray,
    miss: np.ndarray,
    metric: np.ndarray,
    band: np.ndarray,
    gradient: np.ndarray,
) -> None:
    """Add to the normal equations in each part's turn and shift. `band[i, d]` is their entry (i, i + d)."""
    slopes = np.empty((parts.shape[1], 6))
    for n in range(len(points)):
        for row in range(metric.shape[1]):
            a, b, c = metric[n, row, 0], metric[n, row, 1], metric[n, row, 2]
            residual = a * miss[n, 0] + b * miss[n, 1] + c * miss[n, 2]
            for k in range(len(slopes)):
                x, y, z = _turned(rotations[parts[n, k]], points[n], centres[parts[n, k]])
                for i, slope in enumerate((y * c - z * b, z * a - x * c, x * b - y * a, a, b, c)):
                    slopes[k, i] = weights[n, k] * slope
                    gradient[6 * parts[n, k] + i] += slopes[k, i] * residual
            for k in range(len(slopes)):
                for other in range(len(slopes)):
                    apart = 6 * (parts[n, other] - parts[n, k])
                    for i in range(6 if apart >= 0 else 0):
                        entries, slope = band[6 * parts[n, k] + i], slopes[k, i]
                        for j in range(0 if apart else i, 6):
                            entries[np.uint64(apart + j - i)] += slope * slopes[other, j]
