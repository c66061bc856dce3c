"""Each actor's meshes: one key frame's, carried through time for as long as it fits the key frames that follow."""

import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
from scipy.ndimage import find_objects, label
from scipy.spatial import KDTree

from nerfstudio_onthego.core.cache import cached
from nerfstudio_onthego.core.files import read_json
from u4d_method.joint.stage import Answers
from u4d_method.priors.body import Actor
from u4d_method.priors.capsules import capsule_distance
from u4d_method.priors.stage import Priors
from u4d_method.rig.footage import Footage
from u4d_method.rig.projection import in_image, project
from u4d_method.rig.records import MIN_CAMERAS
from u4d_method.surface.fusion import Cloud
from u4d_method.surface.mesh import Mesh
from u4d_method.surface.template import Template
from u4d_method.tracks.keyframes import choose_key_frames
from u4d_method.workers import run_jobs

_KEY_FRAMES = "key_frames.json"
_MISFIT = 0.08
"""The share of two surfaces that may lie over 3 cm from the other before a key frame brings faces of its own."""


@dataclass(frozen=True)
class Meshes:
    """The stage's folder."""

    folder: Path

    def paths(self, actor: Actor) -> dict[int, Path]:
        return {int(path.stem): path for path in sorted((self.folder / str(actor.id)).glob("*.npz"))}

    def key_frames(self, actor: Actor) -> list[int]:
        return read_json(self.folder / str(actor.id) / _KEY_FRAMES)


def build_meshes(priors: Priors, answers: Answers, folder: Path, *, workers: int) -> Meshes:
    jobs = [partial(cached, folder / str(actor.id), partial(_build, priors, actor, answers)) for actor in priors.actors]
    run_jobs(jobs, "Meshing", workers=workers)
    return Meshes(folder)


def stays(footage: Footage, actor: Actor) -> list[range]:
    """The runs of frames in which enough cameras have a good part of the actor in their image."""

    def is_covered(frame: int) -> bool:
        shares = [in_image(c.lens, project(c, actor.joints[frame])[0]).mean() for c in footage.cameras_at(frame)]
        return sum(share > 0.3 for share in shares) >= MIN_CAMERAS

    runs = find_objects(label([is_covered(frame) for frame in range(footage.frames)])[0])
    return [range(run.start, run.stop) for (run,) in runs]


def openness(actor: Actor, frame: int, cloud: Cloud) -> float:
    """How well a frame's surface would serve for all: limbs that are merged in it would stay joined by a web."""
    bones, gaps = actor.bones(frame), [np.zeros(1)]
    for limb in actor.limbs:
        distance, _ = capsule_distance(bones[limb, 1], np.delete(bones, limb, axis=0), np.delete(actor.radii, limb))
        gaps.append(distance - actor.radii[limb])
    # Area over volume to the power of 2/3, up to a factor, as the points are evenly spread. Bloated shapes score low.
    slenderness = len(cloud.points) / abs(((cloud.points - cloud.points.mean(0)) * cloud.normals).sum()) ** (2 / 3)
    return float(slenderness * (0.03 + np.concatenate(gaps).clip(0, 0.1).mean()))


def carry(
    actor: Actor, frames: range, keys: list[int], seed: int, cloud: Callable[[int], Cloud]
) -> Iterator[tuple[int, Mesh]]:
    """From the key frame `seed`, both ways."""
    first = Template.of(cloud(seed), actor, seed)
    yield seed, first.mesh
    for step, stop in ((1, frames.stop), (-1, frames.start - 1)):
        template, source = first, cloud(seed)
        for frame in range(seed + step, stop, step):
            target = cloud(frame)
            if step > 0:
                template = template.carried(source, source.motion, target, actor.bones(frame))
            else:
                arrived = replace(target, points=target.points + target.motion)
                template = template.carried(arrived, -target.motion, target, actor.bones(frame))
            source, mesh = target, template.mesh
            if frame in keys and misfit(mesh.vertices, target.points) > _MISFIT:
                template = Template.of(target, actor, frame)
                mesh = template.mesh if step > 0 else mesh  # Faces may only change on entering a key frame.
            yield frame, mesh


def misfit(first: np.ndarray, second: np.ndarray) -> float:
    return float(np.mean([(KDTree(a).query(b)[0] > 0.03).mean() for a, b in ((first, second), (second, first))]))


def paint(mesh: Mesh, cloud: Cloud) -> np.ndarray:
    """Each vertex's colour: that of the nearest point that a camera saw."""
    seen = np.isfinite(cloud.colours[:, 0])
    if not seen.any():
        return np.full(mesh.vertices.shape, 128, np.uint8)
    return cloud.colours[seen][KDTree(cloud.points[seen]).query(mesh.vertices)[1]].round().astype(np.uint8)


def _build(priors: Priors, actor: Actor, answers: Answers, folder: Path) -> None:
    folder.mkdir()
    key_frames, cloud = [], partial(answers.cloud, actor)
    for frames in stays(priors.footage, actor):
        keys = choose_key_frames(priors.footage, actor, priors.masks, frames)
        anchors = {*keys, *set(priors.masks.frames).intersection(frames)}
        seed = max(sorted(anchors), key=lambda frame: openness(actor, frame, cloud(frame)))
        key_frames += sorted({*keys, seed})
        for frame, mesh in carry(actor, frames, keys, seed, cloud):
            vertices, faces = mesh.vertices.astype(np.float32), mesh.faces.astype(np.int32)
            np.savez(folder / f"{frame:06d}.npz", vertices=vertices, faces=faces, colours=paint(mesh, cloud(frame)))
    (folder / _KEY_FRAMES).write_text(json.dumps(key_frames))
