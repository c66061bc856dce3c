"""Each actor's meshes: one key frame's, carried through time for as long as it fits the key frames that follow."""

import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
from scipy.ndimage import find_objects, label

from nerfstudio_onthego.core.cache import cached
from nerfstudio_onthego.core.files import read_json
from u4d_method.cluster.workers import Workers, batches
from u4d_method.joint.answer import Answer
from u4d_method.joint.stage import Answers
from u4d_method.priors.body import Actor
from u4d_method.priors.stage import Priors
from u4d_method.rig.footage import Footage
from u4d_method.rig.projection import in_image, project
from u4d_method.rig.records import MIN_CAMERAS
from u4d_method.surface.fusion import merge_depths
from u4d_method.surface.graph import Graph
from u4d_method.surface.mesh import Mesh
from u4d_method.surface.observation import Observation
from u4d_method.surface.poisson import reconstruct
from u4d_method.surface.rounding import rounded
from u4d_method.surface.template import Template
from u4d_method.surface.volume import carve
from u4d_method.tracks.keyframes import choose_key_frames

_MISFIT = 0.12
"""By what share of the outlines a key frame's own mesh must fit better than the carried one, to replace it."""
_FRAMES_A_SURVEY = 120


@dataclass(frozen=True, kw_only=True)
class Stay:
    """A run of frames in which an actor has a mesh."""

    actor: int
    """An index."""
    frames: range
    keys: tuple[int, ...]
    seed: int
    """The key frame that gives the first mesh."""

    def half(self, step: int) -> range:
        """The frames that one job carries the mesh through, forwards for step 1 and backwards for -1."""
        return range(self.seed, self.frames.stop) if step > 0 else range(self.seed - 1, self.frames.start - 1, -1)


@dataclass(frozen=True, eq=False)
class Posed:
    """An actor's mesh in one frame."""

    mesh: Mesh
    graph: Graph
    ahead: np.ndarray | None
    """Where its vertices are in the next frame, if the stay has one."""


@dataclass(frozen=True)
class Meshes:
    """The stage's folder."""

    folder: Path
    stays: tuple[Stay, ...]

    def at(self, frame: int) -> dict[int, Posed]:
        """By the actor's index."""
        return {stay.actor: self._read(stay, frame) for stay in self.stays if frame in stay.frames}

    def half_path(self, stay: Stay, step: int) -> Path:
        return self.folder / f"{stay.actor:03d}-{stay.seed:06d}-{'on' if step > 0 else 'back'}"

    def _read(self, stay: Stay, frame: int) -> Posed:
        folder = self.half_path(stay, 1 if frame >= stay.seed else -1)
        with np.load(folder / f"{frame:06d}.npz") as arrays, np.load(folder / f"{arrays['graph']}.npz") as shared:
            graph = dict(shared)
            return Posed(Mesh(arrays["vertices"], graph.pop("faces")), Graph(**graph), arrays.get("ahead"))


def build_meshes(priors: Priors, answers: Answers, folder: Path, workers: Workers, *, use_key_frames: bool) -> Meshes:
    """Without key frames, the first frame's mesh serves for the whole stay."""
    runs = [(index, frames) for index, actor in enumerate(priors.actors) for frames in covered(priors.footage, actor)]
    stays = [Stay(actor=index, frames=frames, keys=(frames[0],), seed=frames[0]) for index, frames in runs]
    if use_key_frames:
        parts = [(index, part) for index, frames in runs for part in batches(frames, _FRAMES_A_SURVEY)]
        surveys = iter(workers.map(partial(_survey, priors, answers, folder), parts, "Choosing key frames"))
        for number, stay in enumerate(stays):
            found = [next(surveys) for _ in batches(stay.frames, _FRAMES_A_SURVEY)]
            seed = max(found, key=lambda survey: survey["promise"])["seed"]
            keys = sorted({seed, *(key for survey in found for key in survey["keys"])})
            stays[number] = replace(stay, keys=tuple(keys), seed=seed)
    meshes = Meshes(folder, tuple(stays))
    halves = [(stay, step) for stay in stays for step in (1, -1) if stay.half(step)]
    halves.sort(key=lambda half: -len(half[0].half(half[1])))  # The longest job must not start last.
    workers.map(partial(_track, priors, answers, meshes), halves, "Tracking meshes")
    return meshes


def covered(footage: Footage, actor: Actor) -> list[range]:
    """The runs of frames in which enough cameras have a good part of the actor in their image."""

    def is_covered(frame: int) -> bool:
        shares = (in_image(c.lens, project(c, actor.joints[frame])[0]).mean() for c in footage.cameras_at(frame))
        return actor.is_present(frame) and sum(share > 0.3 for share in shares) >= MIN_CAMERAS

    runs = find_objects(label([is_covered(frame) for frame in range(footage.frames)])[0])
    return [range(run.start, run.stop) for (run,) in runs]


def first_shape(answers: Answers, actor: Actor, frame: int, seen: Observation) -> Mesh:
    """A key frame's own mesh. Depth maps get half a say in a person's, as plain clothes mislead them."""
    if not actor.is_person:
        return reconstruct(seen.cloud, depth=5)
    silhouettes = [outline.silhouette for outline in seen.outlines]
    hull = carve(actor, frame, silhouettes)
    maps = [(s.camera, Answer.load(answers.answer_path(view, frame))) for view, s in enumerate(silhouettes)]
    body, fused = rounded(hull, actor, frame, silhouettes), merge_depths(hull, actor.id, maps)
    return body.with_distance((body.distance + np.maximum(body.distance, fused.distance)) / 2).surface().smoothed(5)


def carry(
    actor: Actor,
    stay: Stay,
    step: int,
    observe: Callable[[int], Observation],
    shape: Callable[[int, Observation], Mesh],
) -> Iterator[tuple[int, Posed]]:
    """Through `stay.half(step)`. Faces change only on entering a key frame."""

    def fresh(frame: int, seen: Observation) -> Template:
        return Template.of(shape(frame, seen), actor, frame, seen.outlines)

    def renewed(carried: Template, frame: int, seen: Observation) -> Template:
        if frame in stay.keys:
            needed = seen.fit(carried.mesh.vertices, carried.mesh.normals()) + _MISFIT
            if seen.fit(seen.cloud.points, seen.cloud.normals) > needed:  # Quick, and seldom so.
                own = fresh(frame, seen)
                return own if seen.fit(own.mesh.vertices, own.mesh.normals()) > needed else carried
        return carried

    last = observe(stay.seed)
    template = fresh(stay.seed, last)
    for frame in stay.half(step)[step > 0 :]:
        seen = observe(frame)
        moved = template.carried(last.cloud if step > 0 else seen.cloud.reversed(), seen, actor.bones(frame))
        start, end = (template, moved)[::step]
        yield min(frame, frame - step), Posed(start.mesh, start.graph, end.mesh.vertices)
        template, last = renewed(moved, frame, seen), seen
    if step > 0:
        yield stay.frames[-1], Posed(template.mesh, template.graph, None)


def _survey(priors: Priors, answers: Answers, folder: Path, part: tuple[int, range]) -> dict:
    """Some frames' key frames, and the anchor among them that promises the best mesh."""
    actor, frames = priors.actors[part[0]], part[1]

    def write(path: Path) -> None:
        keys = choose_key_frames(priors.footage, actor, priors.masks, frames)
        anchors = sorted({*keys, *(frame for frame in priors.masks.frames if frame in frames)})
        promises = [Observation.of(priors, answers, actor, frame).promise(actor, frame) for frame in anchors]
        path.write_text(json.dumps({"keys": keys, "seed": anchors[np.argmax(promises)], "promise": max(promises)}))

    return read_json(cached(folder / f"{part[0]:03d}-{frames[0]:06d}.json", write))


def _track(priors: Priors, answers: Answers, meshes: Meshes, half: tuple[Stay, int]) -> None:
    stay, step = half
    actor = priors.actors[stay.actor]

    def write(folder: Path) -> None:
        folder.mkdir()
        observe, graph, name = partial(Observation.of, priors, answers, actor), None, ""
        for frame, posed in carry(actor, stay, step, observe, partial(first_shape, answers, actor)):
            if posed.graph is not graph:
                graph, name = posed.graph, f"graph-{frame:06d}"
                np.savez(folder / f"{name}.npz", faces=posed.mesh.faces.astype(np.int32), **vars(graph))
            places = {"vertices": posed.mesh.vertices, "ahead": posed.ahead}
            arrays: dict = {key: values.astype(np.float32) for key, values in places.items() if values is not None}
            np.savez(folder / f"{frame:06d}.npz", graph=name, **arrays)

    cached(meshes.half_path(stay, step), write)
