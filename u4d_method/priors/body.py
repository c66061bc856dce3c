"""What is known of an instance before its shape: its class, its joints, and a capsule round each bone."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

PERSON = "person"
JOINT_NAMES = (
    "nose",
    *(
        f"{side}_{joint}"
        for joint in ("eye", "ear", "shoulder", "elbow", "wrist", "hip", "knee", "ankle")
        for side in ("left", "right")
    ),
)
"""COCO's 17."""
MIRRORED = np.array([0, *(joint + 1 if joint % 2 else joint - 1 for joint in range(1, 17))])
MIRRORED_TOGETHER = (slice(0, 5), slice(5, 11), slice(11, 17))
"""The head, the arms and the legs: a pose estimator confuses the sides of each as a whole."""
EARS, SHOULDERS, ELBOWS, WRISTS, HIPS, KNEES, ANKLES = ([left, left + 1] for left in range(3, 17, 2))
LIMBS = [
    (upper[side], lower[side])
    for upper, lower in ((SHOULDERS, ELBOWS), (ELBOWS, WRISTS), (HIPS, KNEES), (KNEES, ANKLES))
    for side in (0, 1)
]

ADULT_LENGTH = 1.32
"""Metres from shoulder to ankle along the body, for which the radii below hold."""


def _person_bones() -> tuple[np.ndarray, np.ndarray, list[tuple[int, int]]]:
    """Each bone's two ends as weights of the joints [bones, 2, 17], its radius, and (parent, child) pairs."""
    joint = np.eye(17)
    ears, neck, pelvis = (joint[pair].mean(0) for pair in (EARS, SHOULDERS, HIPS))
    bones = [(neck, ears, 0.055), (ears, 1.15 * ears - 0.15 * neck, 0.095)]
    links = [(0, 1), (2, 9)]
    for side in (0, 1):
        shoulder, elbow, wrist, hip, knee, ankle = (
            joint[pair[side]] for pair in (SHOULDERS, ELBOWS, WRISTS, HIPS, KNEES, ANKLES)
        )
        flank = len(bones)
        bones += [
            (0.4 * shoulder + 0.45 * neck + 0.15 * pelvis, 0.55 * hip + 0.4 * pelvis + 0.05 * neck, 0.115),
            (shoulder, elbow, 0.05),
            (elbow, wrist, 0.04),
            (wrist, 1.45 * wrist - 0.45 * elbow, 0.035),
            (hip, knee, 0.08),
            (knee, ankle, 0.055),
            (ankle, 1.08 * ankle - 0.08 * knee, 0.06),
        ]
        links += [(flank + a, flank + b) for a, b in ((0, 1), (1, 2), (2, 3), (0, 4), (4, 5), (5, 6))] + [(flank, 0)]
    return np.array([bone[:2] for bone in bones]), np.array([bone[2] for bone in bones]), links


_BONE_ENDS, _BONE_RADII, _BONE_LINKS = _person_bones()
_HEAD, _FLANKS_AND_THIGHS, _ARMS_AND_SHINS = 1, [2, 9, 6, 13], [3, 4, 7, 10, 11, 14]


def body_length(joints: np.ndarray) -> np.ndarray:
    """Shoulder to hip to knee to ankle, for joints [..., 17, 3]."""
    chain = joints[..., [SHOULDERS, HIPS, KNEES, ANKLES], :]
    return np.linalg.norm(np.diff(chain, axis=-3), axis=-1).sum(-2).mean(-1)


def complete(joints: np.ndarray, known: np.ndarray) -> np.ndarray:
    """Joints [..., 17, 3] with those not `known` [17] put where they are in someone who stands straight."""
    if known.all() or not known.any():
        return joints
    j, head = np.moveaxis(joints, -2, 0).copy(), list(range(5))

    def middle(group: list[int], otherwise: np.ndarray) -> np.ndarray:
        return j[group][known[group]].mean(0) if known[group].any() else otherwise

    neck = middle(SHOULDERS, j[known].mean(0))
    pelvis = middle(HIPS, neck + 2.4 * (neck - middle(head, neck)))
    for group, place in ((SHOULDERS, neck), (HIPS, pelvis), (head, middle(head, neck + 0.4 * (neck - pelvis)))):
        j[np.array(group)[~known[group]]] = place
    for (upper, lower), share in zip(LIMBS, np.repeat([0.58, 0.52, 0.86, 0.84], 2), strict=True):
        if not known[lower]:
            j[lower] = j[upper] + share * (pelvis - neck)
    return np.moveaxis(j, 0, -2)


@dataclass(frozen=True, kw_only=True, eq=False)
class Actor:
    """A person, or an object as a single joint inside one ball."""

    id: int
    category: str
    joints: np.ndarray
    """[frames, joints, 3] in metres; NaN while the actor is away."""
    confidence: np.ndarray
    """[frames, joints] in 0..1."""
    size: float
    """A person's `body_length`, or an object's diameter."""

    @property
    def is_person(self) -> bool:
        return self.category == PERSON

    def is_present(self, frame: int) -> bool:
        return 0 <= frame < len(self.joints) and bool(np.isfinite(self.joints[frame, 0, 0]))

    @property
    def _ends(self) -> np.ndarray:
        return _BONE_ENDS if self.is_person else np.ones((1, 2, 1))

    @cached_property
    def radii(self) -> np.ndarray:
        return _BONE_RADII * self.size / ADULT_LENGTH if self.is_person else np.array([self.size / 2])

    @cached_property
    def cores(self) -> np.ndarray:
        """Radii within which the actor is certain to be solid. Skulls vary least, and hats mislead masks most."""
        return self.radii * np.where(np.arange(len(self.radii)) == _HEAD, 0.7, 0.45) * self.is_person

    @property
    def links(self) -> list[tuple[int, int]]:
        """Pairs of bones that hold together at the second one's first end."""
        return _BONE_LINKS if self.is_person else []

    @property
    def limbs(self) -> list[list[int]]:
        """The bones of each arm and leg."""
        return [[first, first + 1, first + 2] for first in (3, 6, 10, 13)] if self.is_person else []

    def bones(self, frame: int) -> np.ndarray:
        """[bones, 2, 3]"""
        return self._ends @ self.joints[frame]

    def slabs(self, frame: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """A person's bones with the two flanks as one trunk: two ends and the half width at each [n, 4, 3].

        Also their radii, and their limb counted from 1, which is 0 for the trunk and the head.
        """
        bones, (left, right) = self.bones(frame), _FLANKS_AND_THIGHS[:2]
        slabs, limb = np.concatenate([bones, 0 * bones], axis=1), np.zeros(len(bones), int)
        slabs[left] = np.concatenate([bones[left] + bones[right], bones[left] - bones[right]]) / 2
        limb[self.limbs] = np.arange(1, len(self.limbs) + 1)[:, None]
        return np.delete(slabs, right, axis=0), np.delete(self.radii, right), np.delete(limb, right)

    def landmarks(self, frame: int, *, thorough: bool) -> np.ndarray:
        """Points [n, 3] that lie in the actor even when the joints are some centimetres off.

        `thorough` adds less certain ones, on the slender limbs and in the crown of the head.
        """
        bones = self.bones(frame)
        if not self.is_person:
            return bones[:, 0]
        safe, crown = bones[[_HEAD, *_FLANKS_AND_THIGHS]].mean(1), (-1.5, 2.5) @ bones[_HEAD]
        return np.vstack([safe, crown, bones[_ARMS_AND_SHINS].mean(1)]) if thorough else safe

    def bone_confidence(self, frame: int) -> np.ndarray:
        weights = np.abs(self._ends).sum(1)
        return weights @ self.confidence[frame] / weights.sum(1)
