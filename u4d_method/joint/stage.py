"""The joint optimisation of a whole recording, in batches of frames that are independent jobs."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from nerfstudio_onthego.core.cache import cached
from u4d_method.cluster.workers import Workers, batches
from u4d_method.joint.answer import Answer
from u4d_method.joint.energy import Weights
from u4d_method.joint.evidence import build_problem
from u4d_method.joint.instant import prepare
from u4d_method.joint.shots import Picture, take_shot
from u4d_method.joint.solve import solve, unsolved
from u4d_method.priors.appearance import fit_appearance
from u4d_method.priors.body import Actor
from u4d_method.priors.stage import Priors
from u4d_method.surface.fusion import Cloud, fuse

BATCH = 8


@dataclass(frozen=True)
class Batches:
    """A stage's folder, with one folder for each job's frames."""

    folder: Path

    def batch_path(self, frame: int) -> Path:
        return self.folder / f"{frame - frame % BATCH:06d}"

    def answer_path(self, view: int, frame: int) -> Path:
        return self.batch_path(frame) / answer_name(view, frame)

    def fill(self, write: Callable[[range, Path], None], frames: int, description: str, workers: Workers) -> None:
        missing = [batch for batch in batches(range(frames), BATCH) if not self.batch_path(batch[0]).exists()]
        workers.map(partial(self._fill, write), missing, description)

    def _fill(self, write: Callable[[range, Path], None], frames: range) -> None:
        cached(self.batch_path(frames[0]), partial(write, frames))


class Answers(Batches):
    """Each image's answer, and each actor's fused points."""

    def cloud(self, actor: Actor, frame: int) -> Cloud:
        return Cloud.load(self.batch_path(frame) / _cloud_name(actor, frame))


def optimise(priors: Priors, weights: Weights | None, folder: Path, workers: Workers) -> Answers:
    """With no `weights`, each view keeps the answer that its optimisation would start from."""
    answers = Answers(folder)
    answers.fill(partial(optimise_batch, priors, weights), priors.footage.frames, "Optimising jointly", workers)
    return answers


def optimise_batch(priors: Priors, weights: Weights | None, frames: range, folder: Path) -> None:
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
                if problem := build_problem(instant, view, looks[view], carried, weights or Weights()):
                    seen = problem, instant.shots[view], instant.coarse[view]
                    answers[view] = solve(*seen, looks[view]) if weights else unsolved(*seen)
            clouds = [fuse(index, instant.shots, answers, parts) for index, parts in enumerate(instant.motions)]
        carried = np.concatenate([np.zeros((0, 3)), *(cloud.points + cloud.motion for cloud in clouds)])
        for actor, cloud in zip(present, clouds, strict=True):
            cloud.save(folder / _cloud_name(actor, frame))
        for view, answer in enumerate(answers):
            labels = np.array([0, *(actor.id for actor in present)], np.uint8)[answer.labels]
            Answer(labels, answer.depth, answer.flow).save(folder / answer_name(view, frame))


def answer_name(view: int, frame: int) -> str:
    return f"view-{view:03d}-{frame:06d}.npz"


def _cloud_name(actor: Actor, frame: int) -> str:
    return f"actor-{actor.id:03d}-{frame:06d}.npz"
