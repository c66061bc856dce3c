"""Finding which photos overlap, and where. Each is compared with a fixed number of others, however many there are."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import torch
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

from nerfstudio_onthego.capture.keypoints import Keypoints, match
from nerfstudio_onthego.core.console import track

Pair = tuple[int, int]
Matches = dict[Pair, np.ndarray]
"""Rows [n, 2] of two photos' keypoints, by the photos' positions, the lower first."""

MIN_MATCHES = 15
_GAPS = (1, 2, 3, 5, 8)
"""Photos this far apart in name or time are compared."""
_LOOKALIKES = 7
_WORDS, _SAMPLE = 32, 20_000
_RATIO = 0.85
_NEIGHBOURS = 8


def find_matches(keypoints: Sequence[Keypoints]) -> Matches:
    """Compare neighbours in order and photos that look alike; then try to join the pieces that this leaves.

    No geometry is assumed yet, so matches on moving things are among them.
    """
    count, signatures = len(keypoints), _signatures(keypoints)
    tried = {(index, index + gap) for gap in _GAPS for index in range(count - gap)}
    tried |= _lookalikes(signatures, np.arange(count), range(count))
    matches = _compare(tried, keypoints, "Matching photos")
    labels = pieces(matches, count)
    strays = np.flatnonzero(labels != np.bincount(labels).argmax())
    bridges = _lookalikes(signatures, labels, strays.tolist()) - tried
    return matches | (_compare(bridges, keypoints, "Joining pieces") if bridges else {})


def pieces(pairs: Iterable[Pair], count: int) -> np.ndarray:
    """A label for each photo, the same for those that a chain of pairs joins."""
    first, second = np.array(list(pairs), int).reshape(-1, 2).T
    return connected_components(coo_array((np.ones(len(first)), (first, second)), (count, count)), directed=False)[1]


def ample(matches: Matches) -> Matches:
    return {pair: rows for pair, rows in matches.items() if len(rows) >= MIN_MATCHES}


def both_ways(matches: Matches) -> Iterator[tuple[int, np.ndarray, int, np.ndarray]]:
    """A photo and its rows, then its partner and that one's rows."""
    for (a, b), rows in matches.items():
        yield a, rows[:, 0], b, rows[:, 1]
        yield b, rows[:, 1], a, rows[:, 0]


def _signatures(keypoints: Sequence[Keypoints]) -> torch.Tensor:
    """A unit VLAD vector for each photo, over words that are learned from these photos, so nothing is downloaded."""
    normalize, share = torch.nn.functional.normalize, _SAMPLE // len(keypoints) + 1
    sample = torch.cat([found.unit_descriptors()[:share] for found in keypoints])
    if len(sample) < _WORDS:
        return torch.zeros(len(keypoints), 1)
    words = sample[:: len(sample) // _WORDS][:_WORDS]

    def totals(descriptors: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        nearest = torch.nn.functional.one_hot(torch.cdist(descriptors, words).argmin(1), _WORDS).float()
        return nearest.T @ descriptors, nearest.sum(0)[:, None]

    for _ in range(8):
        sums, counts = totals(sample)
        words = sums / counts.clamp(min=1)
    residuals = (sums - counts * words for sums, counts in (totals(found.unit_descriptors()) for found in keypoints))
    return normalize(torch.stack([normalize(residual).flatten() for residual in residuals]))


def _lookalikes(signatures: torch.Tensor, labels: np.ndarray, photos: Iterable[int]) -> set[Pair]:
    """Each of `photos` with those most like it that have another label."""
    pairs = set()
    for photo in photos:
        others = np.flatnonzero(labels != labels[photo])
        likeness = (signatures @ signatures[photo]).numpy()[others]
        pairs |= {
            (min(photo, other), max(photo, other)) for other in others[(-likeness).argsort()[:_LOOKALIKES]].tolist()
        }
    return pairs


def _compare(pairs: set[Pair], keypoints: Sequence[Keypoints], title: str) -> Matches:
    return ample({(a, b): _coherent_matches(keypoints[a], keypoints[b]) for a, b in track(sorted(pairs), title)})


def _coherent_matches(a: Keypoints, b: Keypoints) -> np.ndarray:
    """A true match has much the same neighbours in both photos, whatever it lies on. A chance one has not."""
    rows = match(a, b, ratio=_RATIO)
    for shared in 2, _NEIGHBOURS // 2:
        if len(rows) < MIN_MATCHES:
            break
        sides = a.pixels[rows[:, 0]], b.pixels[rows[:, 1]]
        in_a, in_b = (KDTree(pixels).query(pixels, _NEIGHBOURS + 1)[1][:, 1:] for pixels in sides)
        rows = rows[(in_a[:, :, None] == in_b[:, None]).any(2).sum(1) >= shared]
    return rows.astype(np.int32)
