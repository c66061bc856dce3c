"""The people and objects of a take: what they are called, when they are there, and which way is up."""

import re
from bisect import bisect_left
from dataclasses import dataclass

import numpy as np
from scipy.spatial.transform import Rotation

from u4d_method.export.reconstruction import Reconstruction


@dataclass(frozen=True, eq=False)
class Instance:
    """A person or an object."""

    id: int
    category: str
    frames: list[int]
    """Those in which it has a mesh, in order."""
    key_frames: list[int]
    joint_names: list[str]
    joints: np.ndarray
    """[len(frames), joints, 3], in metres."""

    @property
    def name(self) -> str:
        """Such as `sports_ball_3`: an identifier in every scene format, whatever a detector calls the class."""
        return re.sub(r"\W+|^(?=\d)", "_", f"{self.category}_{self.id}", flags=re.ASCII)

    def is_in(self, frame: int) -> bool:
        index = bisect_left(self.frames, frame)
        return self.frames[index : index + 1] == [frame]

    def joints_at(self, frame: int) -> np.ndarray:
        return self.joints[self.frames.index(frame)]


def instances_of(reconstruction: Reconstruction) -> list[Instance]:
    return [
        Instance(
            entry["id"],
            entry["class"],
            entry["frames"],
            entry["key_frames"],
            entry["joint_names"],
            np.array(entry["joints"], float).reshape(-1, len(entry["joint_names"]), 3),
        )
        for entry in reconstruction.scene["instances"]
    ]


def spans(frames: list[int]) -> list[range]:
    """Sorted frames as runs without a gap."""
    runs = np.split(np.array(frames), np.flatnonzero(np.diff(frames) > 1) + 1)
    return [range(run[0], run[-1] + 1) for run in runs if len(run)]


def y_up(reconstruction: Reconstruction) -> Rotation:
    """The least turn of the world that stands people along +y."""
    return Rotation.align_vectors([[0, 1, 0]], [reconstruction.scene["up"]])[0]
