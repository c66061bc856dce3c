"""Which detections in different views of one instant are the same thing, and where it is.

Errors are distances from rays in units of the detection's own size, so nothing here depends on the world's unit.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from nerfstudio_onthego.core.cameras import Camera
from u4d_method.priors.body import MIRRORED, MIRRORED_TOGETHER


@dataclass(frozen=True, eq=False)
class Sightings:
    """Detections as bundles of rays, one a joint."""

    view: np.ndarray
    origin: np.ndarray
    """[n, 1, 3]"""
    direction: np.ndarray
    """[n, joints, 3], of unit length."""
    confidence: np.ndarray
    """[n, joints]"""
    extent: np.ndarray
    """[n, 1]: the angle that the detection spans."""

    @classmethod
    def of(cls, cameras: list[Camera], joints: list[np.ndarray], extents: list[np.ndarray]) -> Self:
        """From each view's joints [n, joints, 3] as x, y and confidence, and their extents [n] in pixels."""
        view = np.concatenate([np.full(len(found), index) for index, found in enumerate(joints)])
        direction = np.concatenate([c.directions(found[..., :2]) for c, found in zip(cameras, joints, strict=True)])
        return cls(
            view,
            np.array([camera.centre for camera in cameras])[view, None],
            direction / np.linalg.norm(direction, axis=-1, keepdims=True),
            np.concatenate(joints)[..., 2],
            (np.concatenate(extents) / np.array([camera.lens.fx for camera in cameras])[view])[:, None],
        )

    def __getitem__(self, index: np.ndarray) -> "Sightings":
        return Sightings(*(values[index] for values in vars(self).values()))

    def mirrored(self) -> "Sightings":
        order = MIRRORED if self.direction.shape[-2] > 1 else [0]
        return Sightings(
            self.view, self.origin, self.direction[..., order, :], self.confidence[..., order], self.extent
        )

    def errors(self, points: np.ndarray) -> np.ndarray:
        """[..., n, joints] for candidate joints [..., joints, 3]; large behind a camera."""
        offset = points[..., None, :, :] - self.origin
        cosine = (offset * self.direction).sum(-1) / (np.linalg.norm(offset, axis=-1) + 1e-12)
        return np.sqrt(np.maximum(2 - 2 * cosine, 0)) / self.extent


@dataclass(frozen=True, eq=False)
class Finding:
    """One thing at one instant."""

    joints: np.ndarray
    confidence: np.ndarray
    views: int
    diameter: float


def intersect(origin: np.ndarray, direction: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """The points nearest to rays [rays, ..., 3] of unit length, by weighted least squares over the first axis."""
    across = (np.eye(3) - direction[..., :, None] * direction[..., None, :]) * (weight + 1e-6)[..., None, None]
    return np.linalg.solve(across.sum(0) + 1e-12 * np.eye(3), (across @ origin[..., None]).sum(0))[..., 0]


def associate(sightings: Sightings, tolerance: float, *, same_size: bool = False) -> list[Finding]:
    """Let each pair of views propose things, and take the best supported first."""
    pairs, proposals = _propose(sightings)

    def costs(among: Sightings) -> np.ndarray:
        weight = sightings.confidence[pairs].min(0)[:, None]
        return np.min([_mean_error(s, proposals, weight, tolerance) for s in (among, among.mirrored())], axis=0)

    plausible = (costs(sightings[pairs.T]) < tolerance).all(1)  # Most pairs do not even agree with themselves.
    pairs, proposals = pairs[:, plausible], proposals[plausible]
    if not len(proposals):
        return []
    cost = costs(sightings)
    diameters = np.linalg.norm(proposals.mean(1)[:, None] - sightings.origin[:, 0], axis=-1) * sightings.extent[:, 0]
    if same_size:
        own = np.take_along_axis(diameters, pairs.T, axis=1).mean(1, keepdims=True)
        cost[np.abs(np.log(diameters / own + 1e-9)) > 0.5] = np.inf
    support, findings = (1 - cost / tolerance).clip(min=0), list[Finding]()
    in_view = [np.flatnonzero(sightings.view == view) for view in np.unique(sightings.view)]
    while True:
        best_in_view = np.array([support[:, members].max(1) for members in in_view])
        alive = (np.take_along_axis(support, pairs.T, axis=1) > 0).all(1)
        if not alive.any():
            return findings
        best = np.argmax(alive * ((best_in_view > 0) + best_in_view).sum(0))
        chosen = np.array([m[support[best, m].argmax()] for m in in_view if support[best, m].any()])
        joints, confidence = triangulate(_unmirror(sightings[chosen], proposals[best], tolerance), tolerance)
        findings.append(Finding(joints, confidence, len(chosen), float(np.median(diameters[best, chosen]))))
        support[:, chosen] = 0


def triangulate(sightings: Sightings, tolerance: float) -> tuple[np.ndarray, np.ndarray]:
    """Each joint from the pair of views that most others agree with, refined on those. Also its confidence."""
    _, proposals = _propose(sightings)
    cost = (np.minimum(sightings.errors(proposals), tolerance) * sightings.confidence).sum(1)
    joints = proposals[cost.argmin(0), np.arange(proposals.shape[1])]
    for _ in range(4):
        weight = sightings.confidence / (1 + (sightings.errors(joints) / tolerance) ** 2) ** 2
        joints = intersect(sightings.origin, sightings.direction, weight)
    beyond_first_ray = weight.sum(0) - weight.max(0)
    return joints, 1 - np.exp(-beyond_first_ray)


def _propose(sightings: Sightings) -> tuple[np.ndarray, np.ndarray]:
    pairs = np.array(np.nonzero(sightings.view[:, None] < sightings.view))
    return pairs, intersect(sightings.origin[pairs], sightings.direction[pairs], sightings.confidence[pairs])


def _mean_error(sightings: Sightings, proposals: np.ndarray, weight: np.ndarray, tolerance: float) -> np.ndarray:
    weight = weight * sightings.confidence
    doubt = 0.02 * weight.shape[-1]  # A match on very few joints is no match.
    total = (np.minimum(sightings.errors(proposals), 2.5 * tolerance) * weight).sum(-1) + doubt * 2 * tolerance
    return total / (weight.sum(-1) + doubt)


def _unmirror(sightings: Sightings, joints: np.ndarray, tolerance: float) -> Sightings:
    """Swap left and right in the views and body parts where a pose estimator confused them."""
    if len(joints) == 1:
        return sightings
    mirrored = sightings.mirrored()
    plain, swapped = (np.minimum(s.errors(joints), 2 * tolerance) * s.confidence for s in (sightings, mirrored))
    swap = np.zeros(plain.shape, bool)
    for part in MIRRORED_TOGETHER:
        votes = swapped[:, part].sum(1) < 0.7 * plain[:, part].sum(1)
        swap[:, part] = (votes ^ (votes.mean() > 0.5))[:, None]
    return Sightings(
        sightings.view,
        sightings.origin,
        np.where(swap[..., None], mirrored.direction, sightings.direction),
        np.where(swap, mirrored.confidence, sightings.confidence),
        sightings.extent,
    )
