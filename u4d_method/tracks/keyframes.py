"""Key frames: where an actor has become unlike the last one, by the paper's five measures."""

from dataclasses import dataclass

import cv2
import numpy as np

from u4d_method.priors.body import Actor
from u4d_method.priors.masks import AnchorMasks
from u4d_method.rig.footage import Footage
from u4d_method.rig.pictures import grey, window
from u4d_method.tracks.sparse import Features, describe, mutual_matches

THRESHOLD = 0.75
_HORIZON = 1.0
"""Seconds after which two frames count as wholly apart."""


@dataclass(frozen=True, eq=False)
class Look:
    """An actor in one image."""

    mask: np.ndarray
    features: Features


def shared_matches(first: Features, second: Features) -> float:
    return len(mutual_matches(first, second)[0]) / max(len(first.pixels), len(second.pixels), 1)


def pose_likeness(first: np.ndarray, second: np.ndarray) -> float:
    """Of joints [n, 3], wherever the actor stands."""
    change = second - first
    return float(np.exp(-np.linalg.norm(change - change.mean(0), axis=-1).mean() / 0.05))


def shape_likeness(first: np.ndarray, second: np.ndarray) -> float:
    """Of two masks, once their boxes are laid on each other: 0 for an overlap of a half, which any two people have."""
    a, b = (cv2.resize(mask[window(mask)].view(np.uint8), (64, 64)) > 0 for mask in (first, second))
    return max(2 * semantic_likeness(a, b) - 1, 0.0)


def semantic_likeness(first: np.ndarray, second: np.ndarray) -> float:
    """The share of the actor's pixels that keep their label."""
    return float((first & second).sum() / max((first | second).sum(), 1))


def nearness(seconds: float) -> float:
    return max(1 - seconds / _HORIZON, 0.0)


def choose_key_frames(footage: Footage, actor: Actor, masks: AnchorMasks, frames: range) -> list[int]:
    """Among an unbroken run of frames: the first, then anchor frames."""

    def looks(frame: int) -> dict[int, Look]:
        seen = {view: masks.read(view, frame) == actor.id for view in footage.views}
        return {v: Look(m, describe(grey(footage.image(v, frame)), m)) for v, m in seen.items() if m.any()}

    keys, reference, key_looks = [frames[0]], None, dict[int, Look]()
    for frame in (frame for frame in masks.frames if frame in frames):
        now = looks(frame)
        if reference is not None:
            in_views = [
                shared_matches(a.features, b.features)
                + shape_likeness(a.mask, b.mask)
                + semantic_likeness(a.mask, b.mask)
                for a, b in ((key_looks[view], now[view]) for view in now if view in key_looks)
            ]
            pose = pose_likeness(actor.joints[reference], actor.joints[frame])
            mean = (np.mean(in_views or [0]) + pose + nearness((frame - reference) / footage.frame_rate)) / 5
            if 1 - mean <= THRESHOLD:
                continue
            keys.append(frame)
        reference, key_looks = frame, now
    return keys
