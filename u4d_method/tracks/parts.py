"""Each bone's best rigid motion to the next frame, from all views' tracks and the joints."""

from dataclasses import dataclass

import numpy as np

from u4d_method.priors.body import Actor
from u4d_method.priors.capsules import capsule_distance
from u4d_method.tracks.deformation import Binding, Deformation, Goal, across

_JOINT_WEIGHT, _LINK_WEIGHT, _TWIST_WEIGHT = 0.7, 2.0, 0.3
"""Against 1 for a track."""


@dataclass(frozen=True, eq=False)
class PartMotion:
    bones: np.ndarray
    radii: np.ndarray
    deformation: Deformation

    def move(self, points: np.ndarray) -> np.ndarray:
        """Where points [n, 3] go if they ride on their nearest bone."""
        _, bone = capsule_distance(points, self.bones, self.radii)
        motion = self.deformation
        shifts = motion.places - np.einsum("bij,bj->bi", motion.rotations, motion.centres)
        return (np.einsum("nij,nj->ni", motion.rotations[bone], points) + shifts[bone]).astype(np.float32)


def fit_parts(actor: Actor, frame: int, points: np.ndarray, origins: np.ndarray, directions: np.ndarray) -> PartMotion:
    """`points` [n, 3] lie on the actor in `frame`, and in the next frame on the given rays."""
    bones = actor.bones(frame)
    later = actor.bones(frame + 1) if actor.is_present(frame + 1) else bones
    index, middles = np.arange(len(bones)), bones.mean(1)
    ends = Binding.rigid(bones.reshape(-1, 3), index.repeat(2))
    joints = Goal.at(ends, later.reshape(-1, 3), _JOINT_WEIGHT * (0.3 + actor.bone_confidence(frame)).repeat(2))
    # Two joints leave a bone free to spin about its axis: points beside it should move with its middle.
    beside = Binding.rigid((middles[:, None] + 0.05 * np.eye(3)).reshape(-1, 3), index.repeat(3))
    twist = Goal.at(beside, beside.points + (later.mean(1) - middles).repeat(3, axis=0), _TWIST_WEIGHT)
    pairs = np.array(actor.links, int).reshape(-1, 2)
    links = Goal.at(Binding.difference(bones[pairs[:, 1], 0], pairs), 0.0, _LINK_WEIGHT)
    tracks = Goal(Binding.rigid(points, capsule_distance(points, bones, actor.radii)[1]), origins, across(directions))

    motion = Deformation.identity(middles).step([joints, twist, links])
    for scale in (0.02, 0.01, 0.005, 0.003, 0.003):
        motion = motion.step([motion.soften(tracks, scale), motion.soften(joints, 0.02), twist, links])
    return PartMotion(bones, actor.radii, motion)
