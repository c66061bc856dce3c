"""From detections to actors: one identity for each person and moving object, across cameras and time."""

from dataclasses import replace
from functools import partial

import cv2
import numpy as np
from scipy.interpolate import make_interp_spline

from nerfstudio_onthego.core.cameras import Camera
from u4d_method.cluster.workers import Workers, batches
from u4d_method.priors.association import Finding, Sightings, associate
from u4d_method.priors.body import ADULT_LENGTH, PERSON, Actor, body_length, complete
from u4d_method.priors.detections import UNNAMED, AnchorBoxes, Keypoints, box_iou
from u4d_method.priors.trajectories import Trajectory, keep_sides, link, smooth_skeleton
from u4d_method.rig.footage import Footage
from u4d_method.rig.projection import in_image, nearest, project
from u4d_method.rig.records import MIN_CAMERAS

WORN = ("backpack", "handbag", "tie", "hat", "shoe", "eye glasses")
"""Classes that are part of whoever wears them."""

_JOINT_TOLERANCE, _CENTRE_TOLERANCE = 0.06, 0.3
"""Of a detection's size."""
_FRAMES_A_JOB = 16
_UNSEEN = 1e-3
"""The confidence of a joint that fewer than two views show."""
_SHORTEST_STAY = 0.2
"""Seconds for which enough cameras must agree on an actor."""


def find_people(footage: Footage, keypoints: Keypoints, workers: Workers) -> dict[int, list[Finding]]:
    jobs = [{frame: keypoints[frame] for frame in frames} for frames in batches(range(footage.frames), _FRAMES_A_JOB)]
    found = workers.map(partial(_find_people, footage), jobs, "Triangulating joints")
    return {frame: people for batch in found for frame, people in batch.items()}


def find_people_in(cameras: list[Camera], keypoints: list[np.ndarray]) -> list[Finding]:
    """In one instant."""
    people, extents = [], []
    for camera, found in zip(cameras, keypoints, strict=True):
        found = found.copy()
        found[..., 2] *= in_image(camera.lens, found) & (found[..., 2] > 0.2)
        people.append(found[(found[..., 2] > 0).sum(1) >= 5])
        extents.append(np.array([np.hypot(*np.ptp(p[p[:, 2] > 0, :2], axis=0)) + 1 for p in people[-1]]))
    distinct: list[Finding] = []
    for finding in associate(Sightings.of(cameras, people, extents), _JOINT_TOLERANCE):
        finding = replace(finding, joints=complete(finding.joints, finding.confidence > _UNSEEN))
        if not any(_is_echo(finding, other) for other in distinct):
            distinct.append(finding)
    return distinct


def adult_unit(people: dict[int, list[Finding]]) -> float | None:
    """Metres a unit of the calibration, if the people are adults of usual size."""
    lengths = [body_length(f.joints) for found in people.values() for f in found if f.views >= MIN_CAMERAS]
    return ADULT_LENGTH / float(np.median(lengths)) if lengths else None


def track_people(footage: Footage, people: dict[int, list[Finding]], unit: float) -> list[Actor]:
    """`footage` is in metres, and `people` in the calibration's unit."""
    scaled = {frame: [replace(f, joints=f.joints * unit) for f in found] for frame, found in people.items()}
    needed = min(_SHORTEST_STAY * footage.frame_rate, footage.frames / 2)
    actors = []
    for trajectory in link(scaled, footage.frame_rate, speed=2.0):
        if sum(finding.views >= MIN_CAMERAS for finding in trajectory.values()) >= needed:
            joints, confidence = np.zeros((footage.frames, 17, 3)), np.zeros((footage.frames, 17))
            for frame, finding in keep_sides(trajectory).items():
                joints[frame], confidence[frame] = finding.joints, finding.confidence
            stay, smooth = slice(min(trajectory), max(trajectory) + 1), np.full_like(joints, np.nan)
            smooth[stay] = smooth_skeleton(joints[stay], confidence[stay], footage.frame_rate)
            smooth = complete(smooth, confidence.max(0) > _UNSEEN)
            size = float(np.median(body_length(smooth[stay])))
            actors.append(Actor(id=0, category=PERSON, joints=smooth, confidence=confidence, size=size))
    return actors


def track_objects(footage: Footage, boxes: AnchorBoxes, people: list[Actor], keep: tuple[str, ...]) -> list[Actor]:
    """Objects that move, or whose class is in `keep`."""
    actors = []
    classes = {name for views in boxes.values() for found in views for name in found.classes}
    for category in sorted(classes - {PERSON, *WORN}):
        findings = {frame: _find_objects(footage, frame, boxes, category, people) for frame in boxes}
        for trajectory in link(findings, footage.frame_rate, speed=6.0):
            if len(trajectory) >= min(3, len(boxes)) and (category in keep or _moves(trajectory)):
                frames, found = list(trajectory), list(trajectory.values())
                path = make_interp_spline(frames, [f.joints for f in found], k=min(2, len(frames) - 1))
                joints = np.full((footage.frames, 1, 3), np.nan)
                joints[frames[0] : frames[-1] + 1] = path(np.arange(frames[0], frames[-1] + 1))
                size, confidence = float(np.median([f.diameter for f in found])), np.isfinite(joints[..., 0]) * 0.5
                actors.append(Actor(id=0, category=category, joints=joints, confidence=confidence, size=size))
    return actors


def identify(footage: Footage, actors: list[Actor]) -> list[Actor]:
    """Number the actors from 1, giving whoever left and comes back in the same colours and size their old number."""
    known: list[tuple[Actor, np.ndarray]] = []
    for actor in sorted(actors, key=lambda actor: (not actor.is_person, np.isnan(actor.joints[:, 0, 0]).argmin())):
        colours, here = _colours(footage, actor), np.isfinite(actor.joints[:, :1, :1])
        differences = [
            np.linalg.norm(colours - its_colours, axis=-1).mean() / 20 + abs(np.log(actor.size / other.size))
            if other.category == actor.category and np.isnan(other.joints[here[:, 0, 0]]).all()
            else np.inf
            for other, its_colours in known
        ]
        if min(differences, default=np.inf) < 1:
            index = int(np.argmin(differences))
            other = known[index][0]
            joints = np.where(here, actor.joints, other.joints)
            known[index] = replace(other, joints=joints, confidence=other.confidence + actor.confidence), colours
        else:
            known.append((replace(actor, id=len(known) + 1), colours))
    return [actor for actor, _ in known]


def outline_box(actor: Actor, frame: int, view: int, footage: Footage) -> np.ndarray:
    """The part of the image that the actor's capsules span; of no area if they are out of view."""
    camera = footage.cameras[view][frame]
    pixels, depth = project(camera, actor.bones(frame))
    margin = (actor.radii[:, None] * camera.lens.fx / depth)[..., None]
    seen = np.isfinite(pixels[..., 0])
    if not seen.any():
        return np.zeros(4)
    corners = np.array([(pixels - margin)[seen].min(0), (pixels + margin)[seen].max(0)])
    return corners.clip(0, (camera.lens.width, camera.lens.height)).ravel()


def _find_people(footage: Footage, keypoints: dict[int, list[np.ndarray]]) -> dict[int, list[Finding]]:
    return {frame: find_people_in(footage.cameras_at(frame), views) for frame, views in keypoints.items()}


def _is_echo(finding: Finding, better: Finding) -> bool:
    """Whether a person stands inside another: the same one, from the views in which the joints were far off."""
    apart = np.median(np.linalg.norm(finding.joints - better.joints, axis=-1))
    return apart < (0.25 if finding.views < better.views - 1 else 0.12) * body_length(better.joints)


def _find_objects(
    footage: Footage, frame: int, boxes: AnchorBoxes, category: str, people: list[Actor]
) -> list[Finding]:
    middles, extents = [], []
    for view in footage.views:
        corners = boxes[frame][view].of(category)
        outlines = [outline_box(person, frame, view, footage) for person in people if person.is_present(frame)]
        if category == UNNAMED and outlines:  # Supplied masks do not say which of them are people.
            corners = np.delete(corners, np.unique(np.nonzero(box_iou(corners, np.array(outlines)) > 0.3)[0]), axis=0)
        middles.append(np.column_stack([(corners[:, :2] + corners[:, 2:]) / 2, np.ones(len(corners))])[:, None])
        extents.append((corners[:, 2:] - corners[:, :2]).max(1))
    found = associate(Sightings.of(footage.cameras_at(frame), middles, extents), _CENTRE_TOLERANCE, same_size=True)

    def witnesses_needed(finding: Finding) -> float:
        """A detector takes a shoe for a skateboard in some views, but not in most."""
        looking = sum(in_image(c.lens, project(c, finding.joints)[0])[0] for c in footage.cameras_at(frame))
        return max(MIN_CAMERAS, 0.35 * looking)

    return [finding for finding in found if finding.views >= witnesses_needed(finding)]


def _moves(trajectory: Trajectory) -> bool:
    """Whether the object gets far from its usual place more than once, which a stray detection does not."""
    places = np.array([finding.joints[0] for finding in trajectory.values()])
    distances = np.sort(np.linalg.norm(places - np.median(places, axis=0), axis=-1))
    return len(distances) > 1 and distances[-2] > max(
        0.1, 0.5 * np.median([finding.diameter for finding in trajectory.values()])
    )


def _colours(footage: Footage, actor: Actor) -> np.ndarray:
    """[bones, 3]: the usual Lab colour at the middle of each bone."""
    frames, samples = np.flatnonzero(np.isfinite(actor.joints[:, 0, 0])), list[np.ndarray]()
    for frame in frames[np.linspace(0, len(frames) - 1, 5).astype(int)[1:-1]]:
        for view, camera in enumerate(footage.cameras_at(frame)):
            pixels, _ = project(camera, actor.bones(frame).mean(1))
            lab = cv2.cvtColor(nearest(footage.image(view, frame), pixels)[None] / np.float32(255), cv2.COLOR_RGB2Lab)
            samples.append(np.ma.masked_array(lab[0], ~np.tile(in_image(camera.lens, pixels)[:, None], 3)))
    return np.ma.median(np.ma.stack(samples), axis=0).filled(0)
