"""The joint optimisation of a whole recording, in batches of frames that are independent jobs."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path

import cv2
import numpy as np

from nerfstudio_onthego.core.cache import cached
from u4d_method.joint.answer import Answer
from u4d_method.joint.energy import Weights
from u4d_method.joint.evidence import Instant, pose_problem
from u4d_method.joint.shots import CoarseView, Picture, Shot, take_shot, view_shapes
from u4d_method.joint.solve import solve
from u4d_method.priors.appearance import fit_appearance
from u4d_method.priors.body import Actor
from u4d_method.priors.capsules import foremost
from u4d_method.priors.stage import Priors
from u4d_method.rig.projection import lift, nearest, rays
from u4d_method.surface.fusion import Cloud, fuse
from u4d_method.surface.mesh import RayCaster
from u4d_method.surface.volume import carve
from u4d_method.tracks.parts import PartMotion, fit_parts
from u4d_method.tracks.sparse import describe, follow, sparse_points
from u4d_method.workers import run_jobs

BATCH = 8
_SLACK = 0.005


@dataclass(frozen=True)
class Answers:
    """The stage's folder: each image's answer, and each actor's fused points."""

    folder: Path

    def batch_path(self, frame: int) -> Path:
        return self.folder / f"{frame - frame % BATCH:06d}"

    def answer_path(self, view: int, frame: int) -> Path:
        return self.batch_path(frame) / _answer_name(view, frame)

    def cloud(self, actor: Actor, frame: int) -> Cloud:
        return Cloud.load(self.batch_path(frame) / _cloud_name(actor, frame))


def optimise(priors: Priors, weights: Weights, folder: Path, *, workers: int) -> Answers:
    answers, everything = Answers(folder), range(priors.footage.frames)
    batches = [everything[start : start + BATCH] for start in everything[::BATCH]]
    jobs = [
        partial(cached, answers.batch_path(frames[0]), partial(optimise_batch, priors, weights, frames))
        for frames in batches
        if not answers.batch_path(frames[0]).exists()
    ]
    run_jobs(jobs, "Optimising jointly", workers=workers)
    return answers


def optimise_batch(priors: Priors, weights: Weights, frames: range, folder: Path) -> None:
    footage, actors, masks = priors.footage, priors.actors, priors.masks

    def pictures(frame: int) -> list[Picture]:
        return [Picture(footage.image(view, frame), footage.cameras[view][frame]) for view in footage.views]

    folder.mkdir()
    ids = [actor.id for actor in actors if any(map(actor.is_present, frames))]
    looks = [fit_appearance(footage, masks, view, frames, ids) for view in footage.views]
    later, carried = pictures(frames[0]), np.zeros((0, 3))
    for frame in frames:
        now, later = later, pictures(min(frame + 1, footage.frames - 1))
        present, clouds = [actor for actor in actors if actor.is_present(frame)], []
        answers = [Answer.empty(picture.grey.shape) for picture in now]
        if present:
            instant = prepare([take_shot(footage, masks, present, v, frame, now[v], later[v]) for v in footage.views])
            for view in footage.views:
                if problem := pose_problem(instant, view, looks[view], carried, weights):
                    answers[view] = solve(problem, instant.shots[view], instant.coarse[view], looks[view])
            clouds = [fuse(index, instant.shots, answers, parts) for index, parts in enumerate(instant.motions)]
        carried = np.concatenate([np.zeros((0, 3)), *(cloud.points + cloud.motion for cloud in clouds)])
        for actor, cloud in zip(present, clouds, strict=True):
            cloud.save(folder / _cloud_name(actor, frame))
        for view, answer in enumerate(answers):
            labels = np.array([0, *(actor.id for actor in present)], np.uint8)[answer.labels]
            Answer(labels, answer.depth, answer.flow).save(folder / _answer_name(view, frame))


def prepare(shots: list[Shot]) -> Instant:
    """Coarse shapes, sparse points, tracks and the bones' motion."""
    actors, frame = shots[0].actors, shots[0].frame
    shapes = [
        carve(a, frame, [shot.silhouette(i, shot.labels) for shot in shots], _SLACK).surface()
        for i, a in enumerate(actors)
    ]
    casters = [RayCaster([shape]) for shape in shapes]
    coarse = [view_shapes(shot, casters) for shot in shots]
    features, tracks = [], []
    for shot in shots:
        now = shot.now
        mask = cv2.resize(shot.labels, now.grey.shape[::-1], interpolation=cv2.INTER_NEAREST_EXACT) > 0
        guess = np.take_along_axis(np.array(shot.joint_flows), foremost(shot.bones)[None, ..., None], axis=0)[0]
        features.append(describe(now.grey, mask))
        tracks.append(follow(now.grey, shot.later.grey, mask, guess * now.scale))
    return Instant(
        shots=shots,
        coarse=coarse,
        sparse=sparse_points([shot.now.camera for shot in shots], features),
        tracks=tracks,
        motions=[_move_parts(index, shots, coarse, tracks) for index in range(len(actors))],
    )


def _move_parts(
    index: int, shots: list[Shot], coarse: list[CoarseView], tracks: list[tuple[np.ndarray, np.ndarray]]
) -> PartMotion:
    points, origins, directions = [], [], []
    for shot, view, (start, end) in zip(shots, coarse, tracks, strict=True):
        small = start / shot.now.scale
        own = (nearest(shot.labels, small) == index + 1) & (nearest(view.labels, small) == index + 1)
        points.append(lift(shot.now.camera, start[own], nearest(view.front, small[own])))
        origins.append(np.tile(shot.later.camera.centre, (own.sum(), 1)))
        directions.append(rays(shot.later.camera, end[own]))
    return fit_parts(shots[0].actors[index], shots[0].frame, *map(np.concatenate, (points, origins, directions)))


def _answer_name(view: int, frame: int) -> str:
    return f"view-{view:03d}-{frame:06d}.npz"


def _cloud_name(actor: Actor, frame: int) -> str:
    return f"actor-{actor.id:03d}-{frame:06d}.npz"
