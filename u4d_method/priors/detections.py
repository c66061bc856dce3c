"""What each image shows on its own: boxes on a few frames, the anchors, and people's joints on all."""

import json
from dataclasses import dataclass
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np
from scipy.ndimage import find_objects

from nerfstudio_onthego.core.cache import cache_key, cached
from nerfstudio_onthego.core.files import read_json
from u4d_method.cluster.workers import Workers
from u4d_method.priors.body import PERSON
from u4d_method.priors.models import Model
from u4d_method.priors.supplied import FilesByFrame, read_keypoints, read_mask
from u4d_method.rig.footage import Footage
from u4d_method.rig.records import Rig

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


def detect_boxes(footage: Footage, detector: Model, cache: Path, workers: Workers) -> AnchorBoxes:
    anchors = choose_anchors(footage)
    found = iter(
        workers.map(partial(_detect, footage, detector, cache), [*product(anchors, footage.views)], "Detecting")
    )
    return {frame: [next(found) for _ in footage.views] for frame in anchors}


def boxes_of_masks(footage: Footage, masks: FilesByFrame, workers: Workers) -> AnchorBoxes:
    by_view = workers.map(partial(_measure, footage), [*enumerate(masks)], "Reading masks")
    return {frame: [boxes[frame] for boxes in by_view] for frame in masks[0]}


def load_keypoints(rig: Rig, footage: Footage, files: FilesByFrame, workers: Workers) -> Keypoints:
    scales = []
    for feed, cameras in zip(rig.feeds, footage.cameras, strict=True):
        full, working = feed.cameras[0].lens, cameras[0].lens
        scales.append((working.width / full.width, working.height / full.height, 1))
    by_view = workers.map(partial(_read, footage.frames), [*zip(files, scales, strict=True)], "Reading keypoints")
    return [list(views) for views in zip(*by_view, strict=True)]


def estimate_keypoints(
    footage: Footage, boxes: AnchorBoxes, estimator: Model, cache: Path, workers: Workers
) -> Keypoints:
    """Each frame uses the nearest anchor's boxes, which the estimator's own padding keeps round the person."""
    anchors = np.array(list(boxes))
    closest = anchors[np.searchsorted((anchors[1:] + anchors[:-1]) / 2, range(footage.frames))].tolist()
    frames = [(frame, boxes[anchor]) for frame, anchor in enumerate(closest)]
    return workers.map(partial(_estimate, footage, estimator, cache), frames, "Posing")


def _detect(footage: Footage, detector: Model, cache: Path, image: tuple[int, int]) -> Boxes:
    frame, view = image

    def write(path: Path) -> None:
        corners, classes = detector(footage.image(view, frame))
        path.write_text(json.dumps([corners.tolist(), classes]))

    folder = cache / "boxes" / cache_key(footage.folders[view].name, detector.identity)
    corners, classes = read_json(cached(folder / f"{frame:06d}.json", write))
    return Boxes(np.reshape(corners, (-1, 4)), classes)


def _measure(footage: Footage, masks: tuple[int, dict[int, Path]]) -> dict[int, Boxes]:
    (view, files), boxes = masks, {}
    lens = footage.cameras[view][0].lens
    for frame, path in files.items():
        corners = [
            (x.start, y.start, x.stop, y.stop) for y, x in find_objects(read_mask(path, (lens.height, lens.width)))
        ]
        boxes[frame] = Boxes(np.array(corners, float).reshape(-1, 4), [UNNAMED] * len(corners))
    return boxes


def _read(frames: int, view: tuple[dict[int, Path], tuple[float, float, float]]) -> list[np.ndarray]:
    files, scale = view
    return [read_keypoints(files[frame]) * scale if frame in files else np.zeros((0, 17, 3)) for frame in range(frames)]


def _estimate(footage: Footage, estimator: Model, cache: Path, instant: tuple[int, list[Boxes]]) -> list[np.ndarray]:
    frame, boxes = instant

    def estimate(view: int) -> np.ndarray:
        corners = boxes[view].of(PERSON, UNNAMED)
        name = cache_key(footage.folders[view].name, frame, corners.tolist(), estimator.identity)
        path = cache / "keypoints" / f"{name}.npy"
        return np.load(cached(path, lambda path: np.save(path, estimator(footage.image(view, frame), corners))))

    return [estimate(view) for view in footage.views]


def box_overlap(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """[n, m]: the area that boxes [n, 4] and [m, 4] share."""
    sides = np.minimum(first[:, None, 2:], second[:, 2:]) - np.maximum(first[:, None, :2], second[:, :2])
    return sides.clip(min=0).prod(-1)


def box_area(boxes: np.ndarray) -> np.ndarray:
    return (boxes[:, 2:] - boxes[:, :2]).prod(-1)


def box_iou(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    shared = box_overlap(first, second)
    return shared / (box_area(first)[:, None] + box_area(second) - shared + 1e-9)
