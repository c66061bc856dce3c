"""Photos to cameras and points, or to the reason why there are none."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import torch

from nerfstudio_onthego.capture.poses.mapping import Solution, solve
from nerfstudio_onthego.capture.poses.matching import MIN_MATCHES, Matches, find_matches, pieces
from nerfstudio_onthego.capture.poses.motion import static_matches, unpinned
from nerfstudio_onthego.capture.poses.parallax import MIN_PARALLAX, parallax
from nerfstudio_onthego.capture.poses.shots import Shot
from nerfstudio_onthego.capture.records import MIN_PHOTOS
from nerfstudio_onthego.core.console import track
from nerfstudio_onthego.core.errors import InputError

MIN_PLACED = 0.6
"""The share of the photos that must get a pose."""
MAX_OTHER_PIECE = 0.2
"""The share of them that may show a scene of their own and be left out."""
_MIN_ANGLE = 1.5
_MIN_POINTS = 30

_NO_PARALLAX = (
    "shows no depth: the camera stays in one spot or only turns. Capture again while walking round the scene."
)
_OVERLAP = "Capture again in small steps, so that each picture shares two thirds of its view with the one before."


def recover(source: Path, files: Sequence[Path], scratch: Path) -> Solution:
    """`source` is what the user calls these photos."""
    shots = list(map(Shot.read, files))
    pixels, matches = _match(source, shots)
    _check_pieces(source, files, pieces(matches, len(files)))
    certain, likely = static_matches(unpinned(matches, pixels), pixels)
    # A resting camera shows in all matches. A turning one may show only once moving things are left out.
    sizes = [shot.optics.solving_size for shot in shots]
    if min(parallax(some, pixels, sizes) for some in (matches, certain) if some) < MIN_PARALLAX:
        raise InputError(f"{source} {_NO_PARALLAX}")
    solution = solve(shots, pixels, certain, likely, scratch)
    if solution is None or len(solution.points) < _MIN_POINTS:
        raise InputError(
            f"{source} has no two pictures that show the same static things from clearly different places. "
            "Capture again while walking round the scene, in small steps."
        )
    placed = np.isin(np.arange(len(files)), list(solution.cameras))
    # Pieces that a moving thing or a chance likeness seemed to join come apart here.
    _check_pieces(source, files, pieces(((a, b) for a, b in certain if placed[a] == placed[b]), len(files)), placed)
    if solution.angle < _MIN_ANGLE:
        raise InputError(f"{source} {_NO_PARALLAX}")
    if placed.sum() < max(MIN_PLACED * len(files), MIN_PHOTOS):
        raise InputError(
            f"Only {placed.sum()} of the {len(files)} pictures of {source} could be placed; "
            f"{files[int(placed.argmin())].name} is the first that could not. {_OVERLAP}"
        )
    return solution


def _match(source: Path, shots: Sequence[Shot]) -> tuple[list[np.ndarray], Matches]:
    # Few threads, because each may hold a photo at full size.
    with ThreadPoolExecutor(min(torch.get_num_threads(), 4)) as pool:
        keypoints = list(track(pool.map(Shot.keypoints, shots), "Finding keypoints", total=len(shots)))
    if np.median([len(found.pixels) for found in keypoints]) < 2 * MIN_MATCHES:
        raise InputError(
            f"{source} is too plain, dark or blurred to find poses in. Capture more detail, in more light."
        )
    matches = find_matches(keypoints)
    if not matches:
        raise InputError(f"No two pictures of {source} overlap. {_OVERLAP}")
    return [found.pixels for found in keypoints], matches


def _check_pieces(source: Path, files: Sequence[Path], labels: np.ndarray, placed: np.ndarray | None = None) -> None:
    if placed is not None:
        labels = np.where(placed, len(files), labels)
    sizes = np.bincount(labels, minlength=2)
    larger, smaller = (-sizes).argsort(kind="stable")[:2]
    if sizes[smaller] >= max(MAX_OTHER_PIECE * len(files), MIN_PHOTOS):
        first, second = (
            f"{sizes[label]} pictures from {files[(labels == label).argmax()].name}" for label in (larger, smaller)
        )
        raise InputError(
            f"{source} falls into pieces that cannot be joined: {first} and {second}. "
            "Train on each by itself, or add pictures that lead from one to the other."
        )
