"""U4D from Python. Everything is in the calibration's world frame, in metres, and in the input's pixel grid."""

from copy import deepcopy
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import get_args

import numpy as np
import yaml

from nerfstudio_onthego.core.cameras import Camera, Lens
from nerfstudio_onthego.core.errors import InputError
from nerfstudio_onthego.core.exports import refuse_input
from nerfstudio_onthego.core.images import read_rgb
from u4d_method.export.colours import as_bytes
from u4d_method.export.files import enlarge, export
from u4d_method.export.instances import Instance
from u4d_method.export.reconstruction import Reconstruction, Surface
from u4d_method.export.render import Colouring, Renderer
from u4d_method.joint.answer import Answer
from u4d_method.rig.layouts import root_of
from u4d_method.settings import MethodConfig

__all__ = ["Answer", "Camera", "InputError", "Instance", "Lens", "MethodConfig", "Run", "Surface", "load", "train"]


@dataclass(frozen=True)
class Run:
    """A finished reconstruction. Frames are read from its folder on demand."""

    config_path: Path
    """What `--load-config` takes."""
    data: Path
    """The rig, which need not exist any more."""
    _result: Reconstruction
    _workers: int

    @property
    def frames(self) -> int:
        return self._result.frames

    @property
    def frame_rate(self) -> float:
        return self._result.scene["frame_rate"]

    @property
    def cameras(self) -> list[str]:
        return self._result.names

    @property
    def instances(self) -> list[Instance]:
        return self._renderer.instances

    def camera(self, name: str, frame: int = 0) -> Camera:
        return self._result.camera(self._view(name), self._frame(frame))

    def surfaces(self, frame: int) -> dict[int, Surface]:
        """The coloured meshes of one frame, by id."""
        return {surface.id: surface for surface in self._result.surfaces(self._frame(frame))}

    def photo(self, camera: str, frame: int) -> np.ndarray:
        """What a camera recorded, as RGB bytes, from the run's copy at working size."""
        lens = self.camera(camera, frame).lens
        return read_rgb(self._result.image_path(self._view(camera), frame), (lens.width, lens.height))

    def maps(self, camera: str, frame: int) -> Answer:
        """A camera's mask of ids, its depth, and its flow to the next frame."""
        lens = self.camera(camera, frame).lens
        return enlarge(self._result.answer(self._view(camera), frame), (lens.height, lens.width))

    def render(self, camera: Camera | str, frame: int, *, colouring: Colouring = "texture") -> np.ndarray:
        """The meshes as RGB bytes, through any camera or a named one of the rig."""
        if colouring not in get_args(Colouring):
            raise InputError(f"There is no colouring {colouring!r}. Choose one of {', '.join(get_args(Colouring))}.")
        seer = self.camera(camera, frame) if isinstance(camera, str) else camera
        tableau = self._renderer.at(self._frame(frame))
        return as_bytes(tableau.picture(tableau.seen_by(seer), colouring, seer.centre))

    def export(self, folder: str | Path) -> None:
        """What `u4d export` writes."""
        folder, run = Path(folder), self._result.folder
        rig = root_of(self.data) if self.data.is_file() else self.data
        refuse_input(folder, rig, run=run)
        if folder.resolve().is_relative_to(run.resolve()):
            raise InputError(f"{folder} is part of the stored reconstruction. Choose another --output-dir.")
        export(self._result, folder, title=rig.name, workers=self._workers)

    @cached_property
    def _renderer(self) -> Renderer:
        return Renderer(self._result)

    def _view(self, name: str) -> int:
        if name not in self.cameras:
            raise InputError(f"{self.config_path} has no camera {name}. Choose one of {', '.join(self.cameras)}.")
        return self.cameras.index(name)

    def _frame(self, frame: int) -> int:
        if not 0 <= frame < self.frames:
            raise InputError(f"{self.config_path} has no frame {frame}. Choose one from 0 to {self.frames - 1}.")
        return frame


def train(
    data: str | Path,
    *,
    output_dir: str | Path = "outputs",
    settings: MethodConfig | None = None,
    scheduler: str | None = None,
) -> Run:
    """Reconstruct a rig as `ns-train u4d` does, into a run that all commands open."""
    from nerfstudio_onthego.plugin.runs import train_run
    from u4d_method.plugin.method import u4d

    config = deepcopy(u4d.config)
    config.data, config.output_dir = Path(data), Path(output_dir)
    vars(config.pipeline.datamanager).update(settings=settings or MethodConfig(), scheduler=scheduler)
    return load(train_run(config))


def load(config_path: str | Path) -> Run:
    """Open a run by its config.yml. The file is read as plain text, and nerfstudio is not imported."""
    path, remedy = Path(config_path), "Pass the config.yml that ns-train u4d wrote."
    try:
        config = yaml.load(path.read_bytes(), Loader=yaml.BaseLoader)
        if (method := str(config["method_name"])) != "u4d":
            instead = "Export it with onthego export." if method.startswith("onthego") else remedy
            raise InputError(f"{path} is a run of {method}. {instead}")
        manager = config["pipeline"]["datamanager"]
        data, stated = Path(*manager["data"]), Path(*manager["dataparser"]["folder"])
        workers = int(manager["settings"]["workers"])
    except (OSError, yaml.YAMLError) as error:
        raise InputError(f"{path} cannot be read ({error}). {remedy}") from error
    except (KeyError, TypeError, ValueError) as error:
        raise InputError(f"{path} is not a run of this plugin. {remedy}") from error
    # The run may have moved. Its instants' configs lie one folder down.
    beside = (folder / stated.name for folder in path.resolve().parents[:2])
    result = Reconstruction(next(filter(Path.is_dir, beside), stated))
    result.scene  # noqa: B018 (an unfinished or newer run fails here)
    return Run(path, data, result, workers)
