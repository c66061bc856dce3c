"""Dense flow: the bones' own, and the images' correction of a guess."""

import cv2
import numpy as np

from nerfstudio_onthego.core.cameras import Camera
from u4d_method.priors.body import Actor
from u4d_method.priors.capsules import BoneMap
from u4d_method.rig.pictures import Window, corner, warp
from u4d_method.rig.projection import project

_SMALLEST = 32
"""DIS refuses images with a much shorter side."""


def bone_flow(actor: Actor, bones: BoneMap, frames: tuple[int, int], cameras: tuple[Camera, Camera]) -> np.ndarray:
    """[height, width, 2]: each pixel moves as the nearest point of its bone. Zero out of reach."""
    flow, near = np.zeros((*bones.gap.shape, 2), np.float32), np.isfinite(bones.gap)
    if actor.is_present(frames[1]):
        start, end = (project(camera, actor.bones(frame))[0] for frame, camera in zip(frames, cameras, strict=True))
        moves, along = np.nan_to_num(end - start)[bones.bone[near]], bones.along[near, None]
        flow[near] = moves[:, 0] + along * (moves[:, 1] - moves[:, 0])
    return flow


def dense_flow(first: np.ndarray, second: np.ndarray, box: Window, guess: np.ndarray | None = None) -> np.ndarray:
    """Flow between grey images within `box`, by DIS. With a guess, DIS only has to find what that missed."""
    start = first[box]
    if guess is not None:
        guess = cv2.GaussianBlur(guess, (0, 0), 2)
    end = second[box] if guess is None else warp(second, guess, corner(box))
    solver = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_MEDIUM)
    solver.setFinestScale(0)
    solver.setGradientDescentIterations(12)
    solver.setPatchStride(4)
    solver.setVariationalRefinementIterations(3)
    padding = [(0, max(_SMALLEST - side, 0)) for side in start.shape]
    flow = solver.calc(np.pad(start, padding, "edge"), np.pad(end, padding, "edge"), None)  # type: ignore[call-overload]
    flow = flow[: start.shape[0], : start.shape[1]]
    return flow if guess is None else flow + warp(guess, flow)
