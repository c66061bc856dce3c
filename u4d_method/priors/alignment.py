"""Re-aiming cameras whose calibration is a little off: two centimetres are enough to carve away half an arm."""

from collections.abc import Iterator

import numpy as np

from u4d_method.priors.body import Actor
from u4d_method.priors.detections import Keypoints
from u4d_method.priors.masks import AnchorMasks
from u4d_method.rig.footage import Footage
from u4d_method.rig.projection import in_image, nearest, project
from u4d_method.surface.volume import Silhouette, carve

NOTICEABLE = 0.012
"""Metres at the people by which a camera must be off."""
_GAIN = 1.02
_FRAMES, _JOINT_FRAMES = 3, 200
"""Of which the masks and the joints are consulted, at most."""


def realign(
    footage: Footage, actors: list[Actor], keypoints: Keypoints, masks: AnchorMasks
) -> tuple[Footage, list[float]]:
    """The footage with shifted principal points, and how many metres each view was off.

    The joints propose the shifts. As pose estimators have biases of their own, the masks must confirm them.
    """
    people = [actor for actor in actors if actor.is_person]
    shifts, errors = zip(*(_joint_shift(footage, view, people, keypoints) for view in footage.views), strict=True)
    if max(errors) > NOTICEABLE:
        shifted = footage.shifted(shifts)
        if _explained(shifted, people, masks) > _GAIN * _explained(footage, people, masks):
            return shifted, list(errors)
    return footage, [0.0] * len(errors)


def is_astray(footage: Footage, view: int, people: list[Actor], keypoints: Keypoints) -> bool:
    """Whether a view's detections are hardly ever near the people whom it should see."""
    matched = [len(close) >= 5 for close in _residuals(footage, view, people, keypoints)]
    return len(matched) >= 3 and sum(matched) < 0.15 * len(matched)


def _joint_shift(footage: Footage, view: int, people: list[Actor], keypoints: Keypoints) -> tuple[list[float], float]:
    median = np.median(np.concatenate([np.zeros((1, 4)), *_residuals(footage, view, people, keypoints)]), axis=0)
    return median[:2].tolist(), float(np.linalg.norm(median[2:]))


def _residuals(footage: Footage, view: int, people: list[Actor], keypoints: Keypoints) -> Iterator[np.ndarray]:
    """For each person in the image in each frame: from projected to nearby detected joints, in pixels and metres."""
    for frame in range(0, footage.frames, footage.frames // _JOINT_FRAMES + 1):
        camera, detected = footage.cameras[view][frame], keypoints[frame][view]
        for person in (person for person in people if person.is_present(frame) and len(detected)):
            pixels, depth = project(camera, person.joints[frame])
            if in_image(camera.lens, pixels).mean() > 0.5:
                misses = detected[..., :2] - pixels
                metres = misses * (depth / camera.lens.fx)[:, None]
                close = (np.linalg.norm(metres, axis=-1) < 0.12) & (detected[..., 2] > 0.3)
                own = close.sum(1).argmax()
                yield np.hstack([misses[own], metres[own]])[close[own]]


def _explained(footage: Footage, people: list[Actor], masks: AnchorMasks) -> int:
    """How much of the masks the carved people cover, in blocks of about two cells of their volume."""
    covered, frames = 0, [frame for frame in masks.frames if any(person.is_present(frame) for person in people)]
    for frame in frames[len(frames) // (2 * _FRAMES) :: len(frames) // _FRAMES + 1]:
        views = [(camera, masks.read(view, frame)) for view, camera in enumerate(footage.cameras_at(frame))]
        for person in (person for person in people if person.is_present(frame)):
            silhouettes = [Silhouette(c, own := labels == person.id, (labels > 0) & ~own) for c, labels in views]
            volume = carve(person, frame, silhouettes)
            for silhouette in silhouettes:
                camera = silhouette.camera
                pixels, _ = project(camera, volume.points[volume.distance < 0])
                pixels = pixels[in_image(camera.lens, pixels) & nearest(silhouette.seen, pixels)]
                block = 2 * volume.spacing * camera.lens.fx / np.linalg.norm(person.joints[frame, 0] - camera.centre)
                covered += len(np.unique((pixels // block) @ (1, 1 << 16)))
    return covered
