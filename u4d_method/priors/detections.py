"""What each image shows on its own: boxes on a few frames, the anchors, and people's joints on all."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from scipy.ndimage import find_objects

from nerfstudio_onthego.core.cache import cache_key, cached
from nerfstudio_onthego.core.console import track
from nerfstudio_onthego.core.files import read_json
from u4d_method.priors.body import PERSON
from u4d_method.priors.supplied import FilesByFrame, read_keypoints, read_mask
from u4d_method.rig.footage import Footage
from u4d_method.rig.records import Rig

if TYPE_CHECKING:
    from u4d_method.priors.networks import Detector, PoseEstimator

ANCHORS_A_SECOND = 7.5
UNNAMED = "object"
"""The class of a supplied mask."""


@dataclass(frozen=True, eq=False)
class Boxes:
    corners: np.ndarray
    """[n, 4] as left, top, right, bottom."""
    classes: list[str]

    def of(self, *classes: str) -> np.ndarray:
        return self.corners[np.isin(self.classes, classes)]


AnchorBoxes = dict[int, list[Boxes]]
"""[anchor frame][view]"""
Keypoints = list[list[np.ndarray]]
"""[frame][view], each [people, 17, 3] as x, y and confidence."""


def choose_anchors(footage: Footage) -> list[int]:
    step = max(1, round(footage.frame_rate / ANCHORS_A_SECOND))
    return sorted({*range(0, footage.frames, step), footage.frames - 1})


def detect_boxes(footage: Footage, detector: "Detector", cache: Path) -> AnchorBoxes:
    def detect(view: int, frame: int) -> Boxes:
        def write(path: Path) -> None:
            corners, classes = detector(footage.image(view, frame))
            path.write_text(json.dumps([corners.tolist(), classes]))

        folder = cache / "boxes" / cache_key(footage.folders[view].name, detector.identity)
        corners, classes = read_json(cached(folder / f"{frame:06d}.json", write))
        return Boxes(np.reshape(corners, (-1, 4)), classes)

    return {f: [detect(view, f) for view in footage.views] for f in track(choose_anchors(footage), "Detecting")}


def boxes_of_masks(footage: Footage, masks: FilesByFrame) -> AnchorBoxes:
    def measure(view: int, frame: int) -> Boxes:
        lens = footage.cameras[view][frame].lens
        extents = find_objects(read_mask(masks[view][frame], (lens.height, lens.width)))
        corners = [(x.start, y.start, x.stop, y.stop) for y, x in extents]
        return Boxes(np.array(corners, float).reshape(-1, 4), [UNNAMED] * len(corners))

    return {frame: [measure(view, frame) for view in footage.views] for frame in track(masks[0], "Reading masks")}


def load_keypoints(rig: Rig, footage: Footage, files: FilesByFrame) -> Keypoints:
    def load(view: int, frame: int) -> np.ndarray:
        if frame not in files[view]:
            return np.zeros((0, 17, 3))
        full, working = rig.feeds[view].cameras[frame].lens, footage.cameras[view][frame].lens
        return read_keypoints(files[view][frame]) * (working.width / full.width, working.height / full.height, 1)

    return [[load(view, frame) for view in footage.views] for frame in range(footage.frames)]


def estimate_keypoints(footage: Footage, boxes: AnchorBoxes, estimator: "PoseEstimator", cache: Path) -> Keypoints:
    """Each frame uses the nearest anchor's boxes, which the estimator's own padding keeps round the person."""

    def estimate(view: int, frame: int) -> np.ndarray:
        corners = boxes[min(boxes, key=lambda anchor: abs(anchor - frame))][view].of(PERSON, UNNAMED)
        name = cache_key(footage.folders[view].name, frame, corners.tolist(), estimator.identity)
        path = cache / "keypoints" / f"{name}.npy"
        return np.load(cached(path, lambda path: np.save(path, estimator(footage.image(view, frame), corners))))

    return [[estimate(view, frame) for view in footage.views] for frame in track(range(footage.frames), "Posing")]


def box_overlap(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """[n, m]: the area that boxes [n, 4] and [m, 4] share."""
    sides = np.minimum(first[:, None, 2:], second[:, 2:]) - np.maximum(first[:, None, :2], second[:, :2])
    return sides.clip(min=0).prod(-1)


def box_area(boxes: np.ndarray) -> np.ndarray:
    return (boxes[:, 2:] - boxes[:, :2]).prod(-1)


def box_iou(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    shared = box_overlap(first, second)
    return shared / (box_area(first)[:, None] + box_area(second) - shared + 1e-9)
