"""Class probabilities on every frame, carried there by flow from the anchors on either side."""

from bisect import bisect_left

import cv2
import numpy as np

from u4d_method.priors.body import Actor
from u4d_method.priors.capsules import BoneMap, foremost
from u4d_method.priors.masks import STRANGER, AnchorMasks
from u4d_method.rig.footage import Footage
from u4d_method.rig.pictures import corner, grey, halve, warp, window
from u4d_method.rig.projection import resized
from u4d_method.tracks.flow import bone_flow, dense_flow

_COLOUR_NOISE = 8.0


def carry_masks(
    footage: Footage, masks: AnchorMasks, view: int, frame: int, image: np.ndarray, bones: dict[Actor, BoneMap]
) -> np.ndarray:
    """[actors + 1, height, width] at the half size of `image` and `bones`: each actor's share, then strangers'."""

    def shares(anchor: int) -> list[np.ndarray]:
        labels = masks.read(view, anchor)
        return [halve((labels == label) * np.float32(1)) for label in (*(actor.id for actor in bones), STRANGER)]

    if frame in masks.frames:
        return np.array(shares(frame))
    carried, gaps = np.zeros((len(bones) + 1, *image.shape[:2]), np.float32), np.array([b.gap for b in bones.values()])
    if not np.isfinite(gaps).any():
        return carried
    box, total = window(np.isfinite(gaps).any(0)), np.zeros_like(carried)
    owner = np.where(gaps.min(0) < 0.06, foremost(list(bones.values())), -1)[box]
    after = bisect_left(masks.frames, frame)
    for anchor in masks.frames[max(after - 1, 0) : after + 1]:
        source = halve(footage.image(view, anchor))
        here, there = (resized(footage.cameras[view][f], image.shape) for f in (frame, anchor))
        guess = np.zeros((*owner.shape, 2), np.float32)
        for index, (actor, found) in enumerate(bones.items()):
            guess[owner == index] = bone_flow(actor, found, (frame, anchor), (here, there))[box][owner == index]
        planes, first, second = shares(anchor), grey(image), grey(source)
        for flow in (dense_flow(first, second, box), dense_flow(first, second, box, guess)):
            change = cv2.absdiff(warp(source, flow, corner(box)), image[box]).astype(np.float32)
            error = cv2.blur(cv2.transform(change, np.full((1, 3), 1 / 3)), (3, 3))
            weight = 1 / (1 + (error / _COLOUR_NOISE) ** 2) ** 2 / abs(anchor - frame)
            for index in np.flatnonzero([*(actor.is_present(anchor) for actor in bones), True]):
                carried[index][box] += weight * warp(planes[index], flow, corner(box))
                total[index][box] += weight
    return carried / (total + 1e-12)
