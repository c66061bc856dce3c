"""Telling the matches on the scene from those on moving things.

Two photos cannot do that: a passing van may well have more keypoints than the street behind it. But the street is
matched in many photos, whose matching parts are again matched in many, and the van only in a few.
"""

from collections.abc import Sequence

import numpy as np
import pycolmap
from scipy.sparse import csr_array
from scipy.spatial import KDTree

from nerfstudio_onthego.capture.poses.matching import MIN_MATCHES, Matches, ample, both_ways
from nerfstudio_onthego.core.console import track

Pixels = Sequence[np.ndarray]
"""[n, 2] for each photo, at the solving size, which the distances below refer to."""

_REGION = 50
_PINNED = 2.0
_TOLERANCE = 3.5
_WELL_SEEN = 8
"""More partners than this add no trust, lest a thing that is carried through every photo outvote the scene."""
_MIN_TRUST = 0.2
_MAX_DISSENT = 0.15


def unpinned(matches: Matches, pixels: Pixels) -> Matches:
    """Without what stays in one place in the picture: a time stamp, a dashboard, a selfie stick."""

    def cells(points: np.ndarray) -> int:
        return len(np.unique((points // (3 * _REGION)) @ (1, 1000)))

    kept, detailed = {}, list(map(cells, pixels))
    for (a, b), rows in matches.items():
        pinned = np.linalg.norm(pixels[a][rows[:, 0]] - pixels[b][rows[:, 1]], axis=1) <= _PINNED
        camera_rests = cells(pixels[a][rows[pinned, 0]]) > detailed[a] / 2
        kept[a, b] = rows if camera_rests else rows[~pinned]
    return ample(kept)


def static_matches(matches: Matches, pixels: Pixels) -> tuple[Matches, Matches]:
    """Those that are all but certain to be on the scene, and those that are not known to be on a moving thing."""
    regions = [_regions(points) for points in pixels]
    trust = _trust(matches, regions)
    votes, agreeing = [np.zeros((len(points), 2)) for points in pixels], {}
    for (a, b), rows in track(matches.items(), "Finding what moves"):
        weights = np.sqrt(trust[a][rows[:, 0]] * trust[b][rows[:, 1]])
        confidence = np.sort(weights)[-MIN_MATCHES]
        agrees = _agreement(pixels[a][rows[:, 0]], pixels[b][rows[:, 1]], weights >= confidence / 2)
        if agrees.sum() >= MIN_MATCHES:
            for photo, own in zip((a, b), rows.T, strict=True):
                votes[photo][own, agrees.astype(int)] += confidence
            if confidence > _MIN_TRUST:
                agreeing[a, b] = rows[agrees]
    dissent = _dissent(matches, regions, votes)

    def undisputed(some: Matches, most: float) -> Matches:
        return ample(
            {
                (a, b): rows[np.maximum(dissent[a][rows[:, 0]], dissent[b][rows[:, 1]]) < most]
                for (a, b), rows in some.items()
            }
        )

    return undisputed(agreeing, _MAX_DISSENT), undisputed(matches, 0.5)


def _regions(pixels: np.ndarray) -> csr_array:
    """[n, n]: 1 for keypoints that are near each other."""
    near = KDTree(pixels).sparse_distance_matrix(KDTree(pixels), _REGION, output_type="ndarray")
    indices = near["i"].astype(np.int32), near["j"].astype(np.int32)
    return csr_array((np.ones(len(near), np.uint8), indices), shape=(len(pixels),) * 2)


def _regional_mean(region: csr_array, rows: np.ndarray, values: np.ndarray) -> np.ndarray:
    """For every keypoint, the mean of the `values` of those `rows` that are near it, or 0."""
    table = np.zeros((region.shape[0], 2))
    table[rows, 0], table[rows, 1] = values, 1
    sums, counts = (region @ table).T
    return sums / counts.clip(1)


def _trust(matches: Matches, regions: Sequence[csr_array]) -> list[np.ndarray]:
    """For every keypoint: how widely its surroundings are matched, where about 1 is the most in its photo."""
    trust = [np.ones(region.shape[0]) for region in regions]
    for _ in range(3):
        support = [np.zeros_like(values) for values in trust]
        for photo, own, partner, theirs in both_ways(matches):
            support[photo] += _regional_mean(regions[photo], own, trust[partner][theirs])
        trust = [np.minimum(values / _WELL_SEEN, 1) for values in support]
    return [values / np.quantile(values[values > 0], 0.95) if values.any() else values for values in trust]


def _agreement(in_a: np.ndarray, in_b: np.ndarray, trusted: np.ndarray) -> np.ndarray:
    """Which matches fit the epipolar geometry of the trusted ones."""
    options = pycolmap.RANSACOptions(
        max_error=_TOLERANCE, confidence=0.999, min_num_trials=20, max_num_trials=300, random_seed=0
    )
    fit = pycolmap.estimate_fundamental_matrix(in_a[trusted], in_b[trusted], options)
    if fit is None:
        return np.zeros(len(in_a), bool)
    return np.array(pycolmap.compute_squared_sampson_error(in_a, in_b, fit["F"])) < _TOLERANCE**2


def _dissent(matches: Matches, regions: Sequence[csr_array], votes: Sequence[np.ndarray]) -> list[np.ndarray]:
    """The share of votes against each keypoint's surroundings. What moved in one pair is suspect in its others too."""
    pooled = [own.copy() for own in votes]
    for photo, own, partner, theirs in both_ways(matches):
        pooled[photo][own] += votes[partner][theirs]
    voted = [np.flatnonzero(own.any(1)) for own in pooled]
    return [
        _regional_mean(region, rows, own[rows, 0] / own[rows].sum(1))
        for region, rows, own in zip(regions, voted, pooled, strict=True)
    ]
