"""Rough masks on the anchor frames, labelled with the actors' ids: SAM's or the user's."""

from bisect import bisect_left, bisect_right
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TypeVar

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.special import expit

from nerfstudio_onthego.core.images import open_image, write_png
from u4d_method.cluster.workers import Workers
from u4d_method.priors.actors import WORN, outline_box
from u4d_method.priors.body import PERSON, Actor
from u4d_method.priors.capsules import BoneMap, draw_bones, foremost
from u4d_method.priors.detections import AnchorBoxes, Boxes, box_area, box_iou, box_overlap
from u4d_method.priors.models import Model
from u4d_method.priors.supplied import FilesByFrame, read_mask
from u4d_method.rig.footage import Footage
from u4d_method.rig.projection import in_image, nearest, project

Source = TypeVar("Source")
Labeller = Callable[[int, int, Source], np.ndarray]

STRANGER = 255
"""The label of a bystander: not an instance, but not empty space either."""


@dataclass(frozen=True)
class AnchorMasks:
    folder: Path
    frames: tuple[int, ...]

    def path(self, view: int, frame: int) -> Path:
        return self.folder / f"{view:03d}-{frame:06d}.png"

    def read(self, view: int, frame: int) -> np.ndarray:
        with open_image(self.path(view, frame)) as image:
            return np.array(image)

    def strangers(self, view: int, frame: int) -> np.ndarray:
        """Where bystanders are in the anchors on either side."""
        around = self.frames[max(bisect_right(self.frames, frame) - 1, 0) : bisect_left(self.frames, frame) + 1]
        return np.any([self.read(view, anchor) == STRANGER for anchor in around], axis=0)


def segment_anchors(
    footage: Footage, actors: list[Actor], boxes: AnchorBoxes, segmenter: Model, folder: Path, workers: Workers
) -> AnchorMasks:
    return _store(partial(segment, segmenter, footage, actors), boxes, folder, workers)


def adopt_anchors(
    footage: Footage, actors: list[Actor], files: FilesByFrame, folder: Path, workers: Workers
) -> AnchorMasks:
    sources = {frame: [of_view[frame] for of_view in files] for frame in files[0]}
    return _store(partial(_adopt_file, footage, actors), sources, folder, workers)


def adopt(numbers: np.ndarray, maps: dict[int, BoneMap]) -> np.ndarray:
    """Give each mask to the actor whose visible capsules it covers. Several who claim one mask share it."""
    labels = np.where(numbers > 0, STRANGER, 0).astype(np.uint8)
    if not maps:
        return labels
    front, claims = foremost(list(maps.values())), dict[int, list[int]]()
    for index, (actor, found) in enumerate(maps.items()):
        covered = np.bincount(numbers[(front == index) & (found.gap < 0)], minlength=2)
        if covered[1:].max() > 0.3 * covered.sum():
            claims.setdefault(int(covered[1:].argmax()) + 1, []).append(actor)
    for number, claimants in claims.items():
        labels[numbers == number] = np.array(claimants)[foremost([maps[a] for a in claimants])][numbers == number]
    return labels


def segment(segmenter: Model, footage: Footage, actors: list[Actor], view: int, frame: int, boxes: Boxes) -> np.ndarray:
    """Prompt SAM with each actor's detected box, or else its capsules' box, and with points on its bones."""
    camera = footage.cameras[view][frame]
    labels = np.zeros((camera.lens.height, camera.lens.width), np.uint8)
    outlines = {actor: outline_box(actor, frame, view, footage) for actor in actors if actor.is_present(frame)}
    outlines = {actor: box for actor, box in outlines.items() if (box[2:] - box[:2]).min() > 4}
    if not outlines:
        return labels
    seen, expected = list(outlines), np.array(list(outlines.values()))
    maps = [draw_bones(actor, frame, camera) for actor in seen]
    front = foremost(maps)

    overlap = box_iou(expected, boxes.corners) * np.equal.outer(
        [a.category for a in seen], np.array(boxes.classes, str)
    )
    pairs = [(row, column) for row, column in zip(*linear_sum_assignment(-overlap), strict=True)]
    detected = {row: column for row, column in pairs if overlap[row, column] > 0.5}
    prompts = np.array([boxes.corners[detected[row]] if row in detected else box for row, box in enumerate(expected)])

    def visible(index: int, thorough: bool) -> np.ndarray:
        pixels, _ = project(camera, seen[index].landmarks(frame, thorough=thorough))
        hidden = [nearest((m.gap < 0.04) & (m.depth < maps[index].depth), pixels) for m in maps]
        return pixels[in_image(camera.lens, pixels) & ~np.any(hidden, axis=0)]

    clicks = []
    for index, box in enumerate(prompts):
        spots = [visible(i, thorough=i == index) for i in range(len(seen))]
        points = np.concatenate([np.column_stack([xy, np.full(len(xy), i == index)]) for i, xy in enumerate(spots)])
        inside = ((points[:, :2] > box[:2]) & (points[:, :2] < box[2:])).all(1)
        clicks.append(points[inside] if seen[index].is_person else points[:0])

    # Other people matter where they may hide an actor, and worn things where they are on one.
    others = [
        column
        for column, name in enumerate(boxes.classes)
        if (name in WORN or (name == PERSON and overlap[:, column].max() < 0.3))
        and box_overlap(boxes.corners[[column]], prompts).max() > 0.1 * box_area(boxes.corners)[column]
    ]
    clicks += [np.zeros((0, 3))] * len(others)
    logits = segmenter(footage.image(view, frame), np.concatenate([prompts, boxes.corners[others]]), clicks)

    ids = np.array([actor.id for actor in seen], np.uint8)
    for column, plane in zip(others, logits[len(seen) :], strict=True):
        if (plane > 0).any():
            wearer = np.bincount(front[plane > 0]).argmax()
            is_worn = boxes.classes[column] in WORN and np.median(maps[wearer].gap[plane > 0]) < 0.1
            labels[plane > 0] = ids[wearer] if is_worn and seen[wearer].is_person else STRANGER
    shares = expit(logits[: len(seen)])
    for index, found in enumerate(maps):
        is_hidden = index not in detected and not clicks[index][:, 2].any()
        shares[index] *= np.isfinite(found.gap) & ((front == index) | (not is_hidden))
    # SAM counts what people hold as part of them, and is unsure of both where two people meet.
    favour = [1 + 0.5 * (front == i) + 10 * (not actor.is_person) * (shares[i] > 0.5) for i, actor in enumerate(seen)]
    taken = (shares.max(0) > 0.5) | ((shares.sum(0) > 0.4) & (shares.sum(0) - shares.max(0) > 0.08))
    return np.where(taken, ids[(shares * favour).argmax(0)], labels)


def _adopt_file(footage: Footage, actors: list[Actor], view: int, frame: int, path: Path) -> np.ndarray:
    camera = footage.cameras[view][frame]
    numbers = read_mask(path, (camera.lens.height, camera.lens.width))
    return adopt(numbers, {a.id: draw_bones(a, frame, camera) for a in actors if a.is_present(frame)})


def _store(label: Labeller[Source], sources: dict[int, list[Source]], folder: Path, workers: Workers) -> AnchorMasks:
    """`sources` go by anchor and view."""
    masks = AnchorMasks(folder, tuple(sources))
    images = [(view, frame, source) for frame in sources for view, source in enumerate(sources[frame])]
    missing = [image for image in images if not masks.path(*image[:2]).exists()]
    workers.map(partial(_write, label, masks), missing, "Masking")
    return masks


def _write(label: Labeller[Source], masks: AnchorMasks, image: tuple[int, int, Source]) -> None:
    write_png(masks.path(*image[:2]), label(*image))
