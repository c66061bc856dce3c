"""Piecewise rigid deformation, fitted by Gauss-Newton. It moves both a body's bones and a mesh's graph."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import splu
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


@dataclass(frozen=True, eq=False)
class Goal:
    """Minimise ‖metric · (moved point − target)‖² over the points."""

    binding: Binding
    target: np.ndarray
    metric: np.ndarray
    """[n, 3, 3]"""

    @classmethod
    def at(cls, binding: Binding, target: np.ndarray | float, weight: np.ndarray | float) -> Self:
        count = len(binding.points)
        metric = np.broadcast_to(weight, count)[:, None, None] * np.eye(3)
        return cls(binding, np.broadcast_to(target, (count, 3)), metric)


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
        return np.einsum("nk,nki->ni", binding.weights, self._arms(binding) + self.places[binding.parts])

    def soften(self, goal: Goal, scale: float) -> Goal:
        """Reweight for a Cauchy loss: points that miss by much more than `scale` lose their say."""
        miss = np.einsum("nij,nj->ni", goal.metric, self.move(goal.binding) - goal.target)
        squared = (miss**2).sum(-1) / ((goal.metric**2).sum(1).max(-1) + 1e-12)
        return replace(goal, metric=goal.metric / np.sqrt(1 + squared / scale**2)[:, None, None])

    def step(self, goals: list[Goal], damping: float = 1e-4) -> Self:
        """One Gauss-Newton step."""
        size = 6 * len(self.centres)
        normal, gradient = damping * sparse.identity(size, format="csc"), np.zeros(size)
        for goal in goals:
            binding, (count, width) = goal.binding, goal.binding.parts.shape
            if not count:
                continue
            by_shift = binding.weights[..., None, None] * goal.metric[:, None]
            by_turn = np.cross(self._arms(binding)[:, :, None], by_shift)
            blocks = np.concatenate([by_turn, by_shift], axis=-1).reshape(-1, 3, 6)
            rows = np.arange(count + 1) * width
            jacobian = sparse.bsr_matrix((blocks, binding.parts.ravel(), rows), shape=(3 * count, size))
            transposed = jacobian.T
            normal = normal + (transposed @ jacobian).tocsc()
            gradient += transposed @ np.einsum("nij,nj->ni", goal.metric, self.move(binding) - goal.target).ravel()
        factors = splu(normal, permc_spec="MMD_AT_PLUS_A", diag_pivot_thresh=0, options={"SymmetricMode": True})
        turn, shift = np.hsplit(-factors.solve(gradient).reshape(-1, 6), 2)
        return replace(
            self, places=self.places + shift, rotations=Rotation.from_rotvec(turn).as_matrix() @ self.rotations
        )

    def _arms(self, binding: Binding) -> np.ndarray:
        offsets = binding.points[:, None] - self.centres[binding.parts]
        return np.einsum("nkij,nkj->nki", self.rotations[binding.parts], offsets)


def across(directions: np.ndarray) -> np.ndarray:
    """[n, 3, 3]: the metrics that measure distance from rays."""
    unit = directions / np.linalg.norm(directions, axis=-1, keepdims=True)
    return np.eye(3) - unit[:, :, None] * unit[:, None, :]
