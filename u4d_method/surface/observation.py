"""What the joint optimisation found of one actor in one frame, as the meshes need it."""

from dataclasses import dataclass, replace
from typing import Self

import cv2
import numpy as np

from u4d_method.joint.answer import Answer
from u4d_method.joint.stage import Answers
from u4d_method.priors.body import Actor
from u4d_method.priors.capsules import capsule_distance, draw_bones
from u4d_method.priors.stage import Priors
from u4d_method.rig.projection import centres, nearest, resized
from u4d_method.surface.fusion import Cloud
from u4d_method.surface.outlines import Outline, find_contacts
from u4d_method.surface.volume import Silhouette

_TOUCHING = 0.02
_LEAST_SHOWN = 0.4
"""The share of the capsules below which a view has missed a person, or furniture hides them, and it is ignored."""


@dataclass(frozen=True, eq=False)
class Observation:
    cloud: Cloud
    outlines: list[Outline]

    @classmethod
    def of(cls, priors: Priors, answers: Answers, actor: Actor, frame: int) -> Self:
        present, outlines = [other for other in priors.actors if other.is_present(frame)], []
        numbers = np.zeros(256, np.uint8)
        numbers[[other.id for other in present]] = np.arange(len(present)) + 1
        for view, camera in enumerate(priors.footage.cameras_at(frame)):
            labels = cv2.LUT(Answer.load_labels(answers.answer_path(view, frame)), numbers)
            small = resized(camera, (max(camera.lens.height // 4, 1), max(camera.lens.width // 4, 1)))
            bones, index = [draw_bones(other, frame, small) for other in present], present.index(actor)
            strangers = priors.masks.strangers(view, frame)
            silhouette = Silhouette.of(camera, labels, index, [found.depth for found in bones], strangers)
            expected = centres(bones[index].gap < 0) * camera.lens.width / small.lens.width
            shown = nearest(silhouette.seen | silhouette.hidden, expected).sum()
            if actor.is_person and shown < _LEAST_SHOWN * len(expected):  # A bat fills little of its ball.
                silhouette = replace(silhouette, seen=np.zeros_like(silhouette.seen))
            outlines.append(Outline.of(silhouette, actor.joints[frame].mean(0)))
        return cls(answers.cloud(actor, frame), outlines)

    def fit(self, points: np.ndarray, normals: np.ndarray) -> float:
        """The share of a surface's contacts with the outlines that are close."""
        distance = find_contacts(self.outlines, points, normals).distance
        return float(((distance < _TOUCHING).sum() + 1) / (len(distance) + 1))

    def promise(self, actor: Actor, frame: int) -> float:
        """How well this frame's shape would serve for all: much outline, on which the views agree, and limbs apart."""
        bones, gaps = actor.bones(frame), [np.zeros(1)]
        for limb in actor.limbs:
            distance, _ = capsule_distance(bones[limb, 1], np.delete(bones, limb, axis=0), np.delete(actor.radii, limb))
            gaps.append(distance - actor.radii[limb])
        length = sum(outline.is_own.sum() for outline in self.outlines)
        agreement = self.fit(self.cloud.points, self.cloud.normals) ** 4
        return float(length * agreement * (0.03 + np.concatenate(gaps).clip(0, 0.1).mean()))
