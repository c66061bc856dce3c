"""Choosing the frames of a video that are worth posing: sharp ones, spread along the camera's path."""

import math
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from nerfstudio_onthego.core.console import track
from nerfstudio_onthego.core.errors import InputError
from nerfstudio_onthego.core.images import fitted_size
from nerfstudio_onthego.core.video import Format, frame_pixels, probe_video, raw_frames

MAX_VIDEO_FRAMES = 120_000
FEWEST, USUAL, MOST = 40, 80, 300
"""How many frames are chosen. A short video gets fewer than usual, so that its blurred half can be left out."""
_STEP = 0.2
"""How far the picture is to move from one chosen frame to the next, as a share of its longer side."""
_MAX_EXAMINED = 3000
_SIDE = 512
_CUT = 0.25
"""The movement put down for two frames that have nothing in common."""


def check_length(video: Path, frames: int) -> None:
    if frames > MAX_VIDEO_FRAMES:
        raise InputError(
            f"{video} has {frames} frames, past the limit of {MAX_VIDEO_FRAMES}. Cut out the part that shows the scene."
        )


def extract_frames(video: Path, folder: Path, count: int = 0) -> list[Path]:
    """Write `count` frames, or as many as the camera's movement calls for. Each is named by its number."""
    form = probe_video(video)
    check_length(video, form.frames)
    stride = math.ceil(form.frames / max(_MAX_EXAMINED, 4 * count))
    sharpness, movement = np.array(list(_examine(video, form, stride))).T
    chosen = set((stride * choose_frames(sharpness, movement, count)).tolist())
    size = round(form.size[0] * form.pixel_aspect), form.size[1]
    wanted = (item for item in enumerate(islice(raw_frames(video), max(chosen) + 1)) if item[0] in chosen)
    folder.mkdir(parents=True)
    paths = []
    for number, frame in track(wanted, "Saving frames", total=len(chosen)):
        paths.append(folder / f"{number:06d}.jpg")
        Image.fromarray(frame_pixels(frame, size)).save(paths[-1], quality=98, subsampling=0)
    return paths


def choose_frames(sharpness: np.ndarray, movement: np.ndarray, count: int = 0) -> np.ndarray:
    """The sharpest frame of each of `count` stretches, given how far each frame has moved from the one before."""
    wanted = int(np.clip(movement.sum() / _STEP, USUAL, MOST))
    count = min(count or min(wanted, max(len(sharpness) // 2, FEWEST)), len(sharpness))
    # Time counts too: while the camera rests, people move on and uncover the scene.
    progress = np.cumsum(movement + max(movement.mean() / 2, 1e-6))
    turns = np.arange(count)
    starts = np.searchsorted(progress, progress[-1] * turns / count)
    # Every stretch gets a frame of its own, however fast the camera went.
    starts = np.minimum(np.maximum.accumulate(starts - turns), len(sharpness) - count) + turns
    return starts + [stretch.argmax() for stretch in np.split(sharpness, starts[1:])]


def _examine(video: Path, form: Format, stride: int) -> Iterator[tuple[float, float]]:
    """Sharpness and movement of every `stride`-th frame."""
    size, last = fitted_size(form.size, _SIDE), None
    for frame in islice(track(raw_frames(video), "Choosing frames", total=form.frames), 0, None, stride):
        grey = frame_pixels(frame, size, grey=True)
        small = cv2.pyrDown(grey)
        yield float(np.abs(cv2.Laplacian(grey, cv2.CV_16S)).mean()), 0.0 if last is None else _movement(last, small)
        last = small


def _movement(before: np.ndarray, after: np.ndarray) -> float:
    """The median over tracked corners, so that it is the camera's and not a passer-by's."""
    corners = cv2.goodFeaturesToTrack(before, 60, 0.005, max(before.shape) / 20)
    if corners is None:
        return 0.0
    moved, found, _ = cv2.calcOpticalFlowPyrLK(before, after, corners, corners.copy(), winSize=(15, 15))
    shifts = np.linalg.norm(moved - corners, axis=-1)[found > 0] / max(before.shape)
    return min(float(np.median(shifts)), _CUT) if len(shifts) else _CUT
