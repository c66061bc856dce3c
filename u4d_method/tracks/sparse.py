"""Sparse features: matched across views into 3D points, and followed through time."""

from dataclasses import dataclass
from itertools import combinations

import cv2
import numpy as np

from nerfstudio_onthego.core.cameras import Camera
from u4d_method.priors.association import intersect
from u4d_method.rig.pictures import corner, window
from u4d_method.rig.projection import nearest, project

_WIDEST_PAIR = np.cos(np.radians(75))
_REPROJECTION_PIXELS = 1.5
_ROUND_TRIP_PIXELS = 0.7


@dataclass(frozen=True, eq=False)
class Features:
    pixels: np.ndarray
    descriptors: np.ndarray


def describe(image: np.ndarray, mask: np.ndarray) -> Features:
    """SIFT features of a grey image within a mask."""
    if mask.any():
        box = window(mask, 8)
        sift = cv2.SIFT.create(nfeatures=800, contrastThreshold=0.015)
        keypoints, descriptors = sift.detectAndCompute(image[box], mask[box].view(np.uint8))
        if keypoints:
            return Features(np.array([keypoint.pt for keypoint in keypoints]) + 0.5 + corner(box), descriptors)
    return Features(np.zeros((0, 2)), np.zeros((0, 128), np.float32))


def mutual_matches(first: Features, second: Features) -> tuple[np.ndarray, np.ndarray]:
    """Indices of the features that are each other's nearest, and clearly so."""
    if not len(first.pixels) or len(second.pixels) < 2:
        return np.zeros(0, int), np.zeros(0, int)
    a, b = first.descriptors, second.descriptors
    squares = (a * a).sum(1)[:, None] + (b * b).sum(1) - 2 * a @ b.T
    forward, (best, runner_up) = squares.argmin(1), np.partition(squares, 1, axis=1)[:, :2].T
    kept = np.flatnonzero((squares.argmin(0)[forward] == np.arange(len(a))) & (best < 0.85**2 * runner_up))
    return kept, forward[kept]


def sparse_points(cameras: list[Camera], features: list[Features]) -> list[np.ndarray]:
    """For each view, the 3D points [n, 3] of its features that a neighbouring view confirms."""
    points = [[np.zeros((0, 3))] for _ in cameras]
    for pair in combinations(range(len(cameras)), 2):
        if cameras[pair[0]].to_world[:3, 2] @ cameras[pair[1]].to_world[:3, 2] < _WIDEST_PAIR:
            continue
        matches = mutual_matches(features[pair[0]], features[pair[1]])
        seen = [(cameras[view], features[view].pixels[index]) for view, index in zip(pair, matches, strict=True)]
        directions = np.array([camera.directions(pixels) for camera, pixels in seen])
        directions /= np.linalg.norm(directions, axis=-1, keepdims=True)
        found = intersect(np.array([[camera.centre] for camera, _ in seen]), directions, np.ones(directions.shape[:2]))
        error = np.max([np.linalg.norm(project(camera, found)[0] - pixels, axis=-1) for camera, pixels in seen], axis=0)
        for view in pair:
            points[view].append(found[error < _REPROJECTION_PIXELS])
    return [np.concatenate(found) for found in points]


def follow(first: np.ndarray, second: np.ndarray, mask: np.ndarray, guess: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Corners of a grey image within a mask, and their places in the next: those that track back to their start.

    `guess` is a rough flow in this image's pixels, at any resolution.
    """
    box = window(mask, 4) if mask.any() else np.s_[0:8, 0:8]
    corners = cv2.goodFeaturesToTrack(first[box], 500, 0.002, 5, mask=mask[box].view(np.uint8), blockSize=5)
    if corners is None:
        return np.zeros((0, 2), np.float32), np.zeros((0, 2), np.float32)
    start = corners[:, 0] + corner(box)
    step = nearest(guess, start * guess.shape[1] / first.shape[1])

    def lucas_kanade(a: np.ndarray, b: np.ndarray, points: np.ndarray, step: np.ndarray) -> np.ndarray:
        ends, found, _ = cv2.calcOpticalFlowPyrLK(
            a, b, points, points + step, winSize=(11, 11), maxLevel=1, flags=cv2.OPTFLOW_USE_INITIAL_FLOW
        )
        return np.where(found, ends, np.float32(-1e3))

    end = lucas_kanade(first, second, start, step)
    kept = np.linalg.norm(lucas_kanade(second, first, end, -step) - start, axis=-1) < _ROUND_TRIP_PIXELS
    return start[kept] + 0.5, end[kept] + 0.5
