"""The paper's two measures that need no truth."""

from collections.abc import Iterable

import cv2
import numpy as np

from nerfstudio_onthego.core.cameras import Camera
from u4d_method.joint.answer import Answer
from u4d_method.rig.projection import centres, in_image, lift, nearest, project

_POINTS = 1500
_NEIGHBOURS = 2
"""Among many views, one would agree by chance."""
_FARTHEST = 0.1
"""Metres at which a point's error is cut off."""


def projection_errors(cameras: list[Camera], answers: list[Answer]) -> np.ndarray:
    """[views]: the median metres between a view's surface and that of whichever neighbour confirms it best.

    A point counts where a neighbour has it before or just behind its own surface, or beside every instance; there it
    errs by the most. NaN for a view with no such point. The cameras have the answers' size.
    """
    errors, seeing = np.full(len(cameras), np.nan), [view for view, answer in enumerate(answers) if answer.depth.any()]
    for view in seeing:
        pixels = centres(answers[view].depth > 0)
        pixels = pixels[:: len(pixels) // _POINTS + 1]
        points, best = lift(cameras[view], pixels, nearest(answers[view].depth, pixels)), np.full(len(pixels), np.inf)
        directions = np.array([camera.centre for camera in cameras]) - points.mean(0)
        likeness = directions @ directions[view] / np.linalg.norm(directions, axis=-1)
        for other in sorted(set(seeing) - {view}, key=lambda other: -likeness[other])[:_NEIGHBOURS]:
            there, depth = project(cameras[other], points)
            surface, is_empty = nearest(answers[other].depth, there), nearest(answers[other].labels, there) == 0
            counts = in_image(cameras[other].lens, there) & (is_empty | (depth < surface + _FARTHEST))
            best = np.where(counts, np.minimum(best, np.abs(depth - surface).clip(max=_FARTHEST)), best)
        if np.isfinite(best).any():
            errors[view] = np.median(best[np.isfinite(best)])
    return errors


def carried_overlap(answers: Iterable[Answer]) -> float:
    """Of the first answer's masks, carried along the flows, with the last one's; NaN if both are empty."""
    now = next(following := iter(answers))
    pixels, labels = centres(now.labels > 0), now.labels[now.labels > 0]
    for later in following:
        kept = nearest(now.labels, pixels) == labels  # The rest have no flow of their own.
        pixels, labels, now = pixels[kept] + nearest(now.flow, pixels[kept]), labels[kept], later
    inside = ((pixels >= 0) & (pixels < now.labels.shape[::-1])).all(1)
    carried = np.zeros_like(now.labels)
    carried[*pixels[inside, ::-1].astype(int).T] = labels[inside]
    closed = cv2.morphologyEx(carried, cv2.MORPH_CLOSE, np.ones((3, 3), np.uint8))  # What grows leaves gaps.
    carried = np.where(carried > 0, carried, closed)
    either = np.count_nonzero(carried | now.labels)
    return np.count_nonzero((carried == now.labels) & (carried > 0)) / either if either else np.nan
