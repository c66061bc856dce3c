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
        """The content of scene.json (docs/u4d-outputs.md)."""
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
        return [self.surface(instance, frame) for instance, (_, frames) in self._instances.items() if frame in frames]

    def surface(self, instance: int, frame: int) -> Surface:
        with np.load(self.mesh_path(instance, frame)) as arrays:
            mesh = Mesh(arrays["vertices"], arrays["faces"])
            return Surface(instance, self._instances[instance][0], mesh, arrays["colours"])

    def correspondence(self, instance: int, frame: int) -> tuple[np.ndarray, np.ndarray] | None:
        """Where faces change on entering `frame`: each earlier vertex's new triangle [n], and its weights [n, 3]."""
        if not {frame - 1, frame} <= self._instances[instance][1]:
            return None
        with np.load(self.mesh_path(instance, frame - 1)) as arrays:
            return (arrays["next_triangles"], arrays["next_weights"]) if "next_triangles" in arrays else None

    @property
    def stage_seconds(self) -> dict[str, float]:
        return {name: timing["elapsed"] for name, timing in self.log.get("stages", {}).items()}

    @property
    def notices(self) -> list[str]:
        """What the rig's reader had to put right."""
        return self.log.get("notices", [])

    @property
    def suspect_cameras(self) -> dict[str, str]:
        """A sentence for each camera whose calibration was off, by name."""
        return self.log.get("suspect_cameras", {})

    @cached_property
    def log(self) -> dict[str, Any]:
        """How the run went. The first release kept none."""
        return read_json(self.log_path) if self.log_path.is_file() else {}

    @property
    def log_path(self) -> Path:
        return self.folder / "log.json"

    @property
    def errors_path(self) -> Path:
        """The views' projection errors [frames, views]. The first release kept the depth that they come from."""
        return self.folder / "projection_errors.npy"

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
    def _instances(self) -> dict[int, tuple[str, set[int]]]:
        return {one["id"]: (one["class"], set(one["frames"])) for one in self.scene["instances"]}

    @cached_property
    def _cameras(self) -> list[list[tuple[dict[str, Any], list[list[float]]]]]:
        return read_json(self.cameras_path)
