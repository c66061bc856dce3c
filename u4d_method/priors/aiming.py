"""Turning back a camera that was knocked after its calibration. Two degrees put a person a hand's breadth off.

It needs only keypoints, and comes before anything else relies on the cameras. `alignment.py` corrects what is left.
"""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.spatial.transform import Rotation

from nerfstudio_onthego.core.cameras import Camera
from u4d_method.priors.actors import find_people_in
from u4d_method.priors.body import ADULT_LENGTH, MIRRORED, body_length
from u4d_method.priors.detections import Keypoints
from u4d_method.rig.footage import Footage
from u4d_method.rig.placements import Placements
from u4d_method.rig.projection import in_image

_KNOCKED = 0.035
"""Metres at the people by which a camera must be off. Pose estimators' own biases stay below it."""
_FARTHEST = 0.5
"""Metres beyond which a detection is somebody else."""
_NOISE = 0.04
_FRAMES = 16
_LEAST_JOINTS = 30


@dataclass(frozen=True, eq=False)
class _Fit:
    """The turn that takes a view's detected joints onto the people."""

    turn: Rotation
    off: float
    """Metres that the turn makes at the people."""
    before: float
    after: float
    """The usual miss in metres, without and with it."""


def turn_back(footage: Footage, keypoints: Keypoints) -> tuple[Footage, dict[int, float]]:
    """The footage, and by how many degrees each knocked view was turned. Most cameras must be right."""
    peopled = [frame for frame, views in enumerate(keypoints) if sum(len(found) > 0 for found in views) > 2]
    sample, turned = {frame: keypoints[frame] for frame in peopled[:: len(peopled) // _FRAMES + 1]}, dict[int, float]()

    def fits(footage: Footage, without: int | None = None) -> list[_Fit]:
        people = {}
        for frame, views in sample.items():
            others = [found[:0] if view == without else found for view, found in enumerate(views)]
            people[frame] = [f.joints for f in find_people_in(footage.cameras_at(frame), others) if f.views > 2]
        return [_fit(footage, view, people, sample) for view in footage.views]

    def miss(found: list[_Fit]) -> float:
        return float(np.mean([fit.before for fit in found]))

    for _ in range((len(footage.views) - 1) // 3):
        found, trials = fits(footage), []
        # A wrong camera drags the people along, so that another may seem worse. Each suspect is judged by the rest.
        for view in sorted(footage.views, key=lambda view: -found[view].off)[:3]:
            if view not in turned and found[view].off > _KNOCKED / 2:
                fit = fits(footage, without=view)[view]
                if fit.off > _KNOCKED and fit.after < 0.6 * fit.before:
                    feeds = list(footage.cameras)
                    feeds[view] = Placements.of(feeds[view]).edited(partial(_turned, fit.turn.as_matrix()))
                    trial = replace(footage, cameras=tuple(feeds))
                    trials.append((miss(fits(trial)), view, float(np.degrees(fit.turn.magnitude())), trial))
        if not trials or min(trials)[0] >= miss(found):
            break
        _, view, turned[view], footage = min(trials)
    return footage, turned


def _fit(
    footage: Footage, view: int, people: dict[int, list[np.ndarray]], keypoints: dict[int, list[np.ndarray]]
) -> _Fit:
    pairs = [_pair(footage.cameras[view][frame], people[frame], keypoints[frame][view]) for frame in people]
    rows = np.concatenate([np.zeros((0, 7)), *(rows for found in pairs for rows in found)])
    if len(rows) < _LEAST_JOINTS:
        return _Fit(Rotation.identity(), 0.0, 0.0, 0.0)
    wanted, seen, reach = rows[:, :3], rows[:, 3:6], rows[:, 6]

    def misses(first: np.ndarray, second: np.ndarray) -> np.ndarray:
        return np.linalg.norm(first - second, axis=-1) * reach

    turned = seen + np.median(wanted - seen, axis=0)
    for _ in range(5):
        turn = Rotation.align_vectors(wanted, seen, 1 / (1 + (misses(turned, wanted) / _NOISE) ** 2) ** 2)[0]
        turned = turn.apply(seen)
    return _Fit(turn, *(float(np.median(misses(*two))) for two in ((turned, seen), (seen, wanted), (turned, wanted))))


def _pair(camera: Camera, people: list[np.ndarray], detected: np.ndarray) -> list[np.ndarray]:
    """For each person whom the view shows: unit rays to the joints and to their detections, and the metres there.

    Rays are in the camera's frame. The world's unit is not known yet, so each person counts as an adult.
    """
    sure = (detected[..., 2] > 0.3) & in_image(camera.lens, detected)
    detected, sure = detected[sure.sum(1) >= 8], sure[sure.sum(1) >= 8]
    seen = camera.lens.unproject(np.where(sure[..., None], detected[..., :2], (camera.lens.cx, camera.lens.cy)))
    seen /= np.linalg.norm(seen, axis=-1, keepdims=True)
    costs, rows = np.full((len(people), len(seen)), _FARTHEST), {}
    for row, column in np.ndindex(costs.shape):
        for joints in (people[row], people[row][MIRRORED]):
            local = (joints[sure[column]] - camera.centre) @ camera.to_world[:3, :3]
            distance = np.linalg.norm(local, axis=-1, keepdims=True)
            reach, rays = distance * ADULT_LENGTH / body_length(joints), seen[column, sure[column]]
            offsets = (local / distance - rays) * reach
            shift = np.median(offsets, axis=0)
            cost = np.linalg.norm(shift) + 2 * np.linalg.norm(offsets - shift, axis=-1).mean()
            if cost < costs[row, column]:
                costs[row, column], rows[row, column] = cost, np.hstack([local / distance, rays, reach])
    return [rows[pair] for pair in zip(*linear_sum_assignment(costs), strict=True) if pair in rows]


def _turned(turn: np.ndarray, camera: Camera) -> Camera:
    to_world = camera.to_world.copy()
    to_world[:3, :3] = to_world[:3, :3] @ turn
    return Camera(camera.lens, to_world)
