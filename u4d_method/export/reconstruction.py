"""A finished reconstruction on disk, read on demand. It needs neither the rig nor the cache."""

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from nerfstudio_onthego.core.cameras import Camera, Lens
from nerfstudio_onthego.core.errors import InputError
from nerfstudio_onthego.core.files import read_json
from u4d_method.joint.answer import Answer
from u4d_method.surface.mesh import Mesh

FORMAT_VERSION = 1


@dataclass(frozen=True, eq=False)
class Surface:
    """One instance in one frame."""

    id: int
    category: str
    mesh: Mesh
    colours: np.ndarray


@dataclass(frozen=True)
class Reconstruction:
    folder: Path

    @cached_property
    def scene(self) -> dict[str, Any]:
        """The content of scene.json (docs/rigs.md)."""
        if not self.scene_path.is_file():
            raise InputError(f"{self.folder} holds no reconstruction. Run ns-train u4d, or move the run back there.")
        scene = read_json(self.scene_path)
        if scene["format_version"] > FORMAT_VERSION:
            raise InputError(f"{self.folder} was stored by a newer release. Upgrade nerfstudio-onthego.")
        return scene

    @property
    def frames(self) -> int:
        return self.scene["frames"]

    @property
    def names(self) -> list[str]:
        """Of the cameras."""
        return self.scene["cameras"]

    def camera(self, view: int, frame: int) -> Camera:
        """In metres, at the size of the input."""
        feed = self._cameras[view]
        lens, to_world = feed[min(frame, len(feed) - 1)]
        return Camera(replace(Lens(**lens), distortion=tuple(lens["distortion"])), np.array(to_world))

    def answer(self, view: int, frame: int) -> Answer:
        return Answer.load(self.answer_path(view, frame))

    def surfaces(self, frame: int) -> list[Surface]:
        found = []
        for instance in self.scene["instances"]:
            if frame in instance["frames"]:
                with np.load(self.mesh_path(instance["id"], frame)) as arrays:
                    mesh = Mesh(arrays["vertices"], arrays["faces"])
                    found.append(Surface(instance["id"], instance["class"], mesh, arrays["colours"]))
        return found

    @property
    def scene_path(self) -> Path:
        return self.folder / "scene.json"

    @property
    def cameras_path(self) -> Path:
        """[view][frame] pairs of a lens and a pose; a fixed camera has only the first."""
        return self.folder / "cameras.json"

    def image_path(self, view: int, frame: int) -> Path:
        return self.folder / "views" / self.names[view] / f"{frame:06d}.jpg"

    def answer_path(self, view: int, frame: int) -> Path:
        return self.image_path(view, frame).with_suffix(".npz")

    def mesh_path(self, instance: int, frame: int) -> Path:
        return self.folder / "meshes" / str(instance) / f"{frame:06d}.npz"

    @cached_property
    def _cameras(self) -> list[list[tuple[dict[str, Any], list[list[float]]]]]:
        return read_json(self.cameras_path)
