"""The last stage, in batches of frames that are independent jobs."""

from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path

import numpy as np
from scipy.spatial import KDTree

from u4d_method.cluster.workers import Workers
from u4d_method.export.consistency import projection_errors
from u4d_method.finish.drawing import Drawing
from u4d_method.finish.mending import mend_labels, mend_maps
from u4d_method.finish.motion import Sight, brightness, lasting_hits, refine_motion
from u4d_method.joint.answer import Answer
from u4d_method.joint.stage import Answers, Batches, answer_name
from u4d_method.priors.appearance import Appearance, fit_appearance
from u4d_method.priors.stage import Priors
from u4d_method.rig.pictures import grey
from u4d_method.rig.projection import in_image, nearest, project
from u4d_method.surface.mesh import Mesh, RayCaster
from u4d_method.surface.stage import Meshes

_ERRORS = "projection_errors.npy"


class Results(Batches):
    """Each image's final answer, and each actor's coloured meshes."""

    def mesh_path(self, actor: int, frame: int) -> Path:
        return self.batch_path(frame) / _mesh_name(actor, frame)

    def projection_errors(self) -> np.ndarray:
        """[frames, views]"""
        return np.concatenate([np.load(path) for path in sorted(self.folder.glob(f"[0-9]*/{_ERRORS}"))])


@dataclass(frozen=True, eq=False)
class View:
    """One image, with the joint optimisation's answer and each id's mesh."""

    priors: Priors
    index: int
    frame: int
    answer: Answer
    drawings: dict[int, Drawing]

    @cached_property
    def image(self) -> np.ndarray:
        return self.priors.footage.image(self.index, self.frame)

    @cached_property
    def brightness(self) -> np.ndarray:
        return brightness(grey(self.image))

    def drawn_labels(self) -> np.ndarray:
        labels, front = (
            np.zeros(self.answer.labels.size, np.uint8),
            np.full(self.answer.labels.size, np.inf, np.float32),
        )
        for label, drawn in self.drawings.items():
            pixels = drawn.hits.pixels[drawn.depth.take(drawn.hits.pixels) < front[drawn.hits.pixels]]
            labels[pixels], front[pixels] = label, drawn.depth.take(pixels)
        return labels.reshape(self.answer.labels.shape)


class Frame:
    """All views of one frame. Meshes go by the actor's id."""

    def __init__(self, priors: Priors, answers: Answers, meshes: Meshes, frame: int) -> None:
        self.cameras, self.views = priors.footage.cameras_at(frame), list[View]()
        self.posed = {priors.actors[index].id: posed for index, posed in meshes.at(frame).items()}
        for index, camera in enumerate(self.cameras):
            drawings = {label: Drawing.of(posed.mesh, camera) for label, posed in self.posed.items()}
            self.views.append(View(priors, index, frame, Answer.load(answers.answer_path(index, frame)), drawings))

    def motion(self, label: int, later: "Frame") -> np.ndarray:
        """Where a mesh's vertices go. The `later` frame must have the actor too."""
        posed, sights = self.posed[label], []
        assert posed.ahead is not None
        goes_on = np.array_equal(posed.ahead, later.posed[label].mesh.vertices)
        for now, then, camera in zip(self.views, later.views, later.cameras, strict=True):
            drawn = now.drawings[label]
            moved = then.drawings[label] if goes_on else Drawing.of(Mesh(posed.ahead, posed.mesh.faces), camera)
            hits = lasting_hits(drawn, now.answer.labels == label, moved, then.answer.labels == label)
            sights.append(Sight(hits, drawn.pixels, now.brightness, then.brightness, camera))
        return refine_motion(posed.mesh, posed.graph, posed.ahead, sights)

    def mended(self, later: "Frame", looks: list[Appearance]) -> list[Answer]:
        goals = {label: self.motion(label, later) for label, posed in self.posed.items() if posed.ahead is not None}
        has_mesh, answers = np.isin(np.arange(256), [0, *self.posed]), []
        for now, then, camera, look in zip(self.views, later.views, later.cameras, looks, strict=True):
            allowed = has_mesh.take(now.answer.labels) & ~now.priors.masks.strangers(now.index, now.frame)
            labels = mend_labels(now.answer.labels, now.drawn_labels(), now.image, look, allowed)
            landings = {label: project(camera, goal)[0] for label, goal in goals.items()}
            greys = now.brightness[..., 0], np.ascontiguousarray(then.brightness[..., 0])
            answers.append(mend_maps(now.answer, labels, now.drawings, landings, greys))
        return answers

    def colours(self, label: int) -> np.ndarray:
        """Each vertex's, mostly from the views that face it, or else that of the nearest one that a view shows."""
        mesh = self.posed[label].mesh
        normals, sums = mesh.normals(), np.zeros((len(mesh.vertices), 4))
        for view, camera in zip(self.views, self.cameras, strict=True):
            drawn, towards = view.drawings[label], camera.centre - mesh.vertices
            shown = in_image(camera.lens, drawn.pixels) & (nearest(view.answer.labels, drawn.pixels) == label)
            facing = np.einsum("ni,ni->n", towards, normals) / np.linalg.norm(towards, axis=-1)
            weight = (shown & drawn.shows(drawn.pixels, drawn.distances)) * facing.clip(min=0) ** 4
            sums += weight[:, None] * np.column_stack([nearest(view.image, drawn.pixels), np.ones(len(weight))])
        if not (seen := sums[:, 3] > 1e-4).any():
            return np.full(mesh.vertices.shape, 128, np.uint8)
        sums[~seen] = sums[seen][KDTree(mesh.vertices[seen], balanced_tree=False).query(mesh.vertices[~seen])[1]]
        return np.rint(sums[:, :3] / sums[:, 3:]).astype(np.uint8)

    def correspondence(self, label: int, later: "Frame") -> dict[str, np.ndarray]:
        """Where each vertex lies on the `later` mesh, if that has other faces."""
        posed = self.posed[label]
        if posed.ahead is None or np.array_equal(posed.mesh.faces, later.posed[label].mesh.faces):
            return {}
        triangles, weights = RayCaster([later.posed[label].mesh]).closest(posed.ahead)
        return {"next_triangles": triangles, "next_weights": weights}


def finish(priors: Priors, answers: Answers, meshes: Meshes, folder: Path, workers: Workers, *, mend: bool) -> Results:
    """Without `mend`, the views keep the joint optimisation's answers."""
    results = Results(folder)
    results.fill(partial(_finish_batch, priors, answers, meshes, mend), priors.footage.frames, "Refining", workers)
    return results


def _finish_batch(priors: Priors, answers: Answers, meshes: Meshes, mend: bool, frames: range, folder: Path) -> None:
    folder.mkdir()
    footage, ids = priors.footage, [actor.id for actor in priors.actors if any(map(actor.is_present, frames))]
    looks = [fit_appearance(footage, priors.masks, view, frames, ids) for view in footage.views if mend]
    later, errors = Frame(priors, answers, meshes, frames[0]), []
    for frame in frames:
        now, later = later, Frame(priors, answers, meshes, frame + 1) if frame + 1 < footage.frames else later
        own = [view.answer for view in now.views]
        errors.append(projection_errors(now.cameras, own))
        for view, answer in enumerate(now.mended(later, looks) if mend else own):
            answer.save(folder / answer_name(view, frame))
        for label, posed in now.posed.items():
            arrays = vars(posed.mesh) | {"colours": now.colours(label)} | now.correspondence(label, later)
            np.savez(folder / _mesh_name(label, frame), **arrays)
    np.save(folder / _ERRORS, errors)


def _mesh_name(actor: int, frame: int) -> str:
    return f"mesh-{actor:03d}-{frame:06d}.npz"
