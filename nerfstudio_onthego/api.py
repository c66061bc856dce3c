"""On-the-go from Python. Everything is in the capture's own world frame and units, and at the training size."""

from copy import deepcopy
from dataclasses import replace
from pathlib import Path
from typing import Literal

from nerfstudio_onthego.core.cameras import Camera, Lens
from nerfstudio_onthego.core.errors import InputError
from nerfstudio_onthego.mesh.records import Mesh, Render
from nerfstudio_onthego.plugin import rendering
from nerfstudio_onthego.plugin.export import export
from nerfstudio_onthego.plugin.field_method import onthego
from nerfstudio_onthego.plugin.inspection import Inspection, inspect_photo
from nerfstudio_onthego.plugin.runs import open_run, train_run
from nerfstudio_onthego.plugin.splat_method import onthego_splat
from nerfstudio_onthego.plugin.static_model import StaticModel

__all__ = ["Camera", "InputError", "Inspection", "Lens", "Mesh", "Render", "Run", "load", "train"]

_METHODS = {"onthego": onthego, "onthego-splat": onthego_splat}


class Run:
    """A trained model of a static scene, from `train` or `load`."""

    def __init__(self, config_path: Path) -> None:
        self.config_path = config_path
        """What `--load-config` takes."""
        self._config, self._pipeline = open_run(config_path)
        if not isinstance(self._pipeline.model, StaticModel):
            raise InputError(f"{config_path} is not an On-the-go run. Export it with its own method's command.")
        self._parser = self._pipeline.datamanager.dataparser

    @property
    def train_photos(self) -> list[str]:
        return [photo.name for photo in self._parser.capture.train]

    @property
    def test_photos(self) -> list[str]:
        return [photo.name for photo in self._parser.capture.test]

    def camera(self, name: str) -> Camera:
        """A photo's camera, as it was given or estimated."""
        capture = self._parser.capture
        for photo in capture.train + capture.test + capture.unused:
            if photo.name == name:
                return self._parser.frame.world_camera(photo.camera)
        raise InputError(f"{self.config_path} has no photo {name}. Give a file's stem, like {capture.train[0].name}.")

    def render(self, camera: Camera | str) -> Render:
        """The static scene with the photos' mean exposure, through any camera or a named photo's."""
        camera, frame = self.camera(camera) if isinstance(camera, str) else camera, self._parser.frame
        seen = rendering.render(self._pipeline.model, frame.camera(camera))
        return replace(seen, camera=camera, depth=seen.depth / frame.scale)

    def inspect(self, name: str) -> Inspection:
        """A training photo with its render, uncertainty and distractors."""
        if name not in self.train_photos:
            raise InputError(f"{self.config_path} did not train on a photo {name}. Choose one of its train_photos.")
        return inspect_photo(self._pipeline.model, self._pipeline.datamanager, self.train_photos.index(name))

    def mesh(self) -> Mesh:
        """A coloured mesh of what at least three training photos see."""
        return rendering.extract_mesh(self._pipeline.model, self._parser)

    def export(self, folder: str | Path, *, mesh: bool = False) -> None:
        """What `onthego export` writes."""
        export(self._config, self._pipeline, Path(folder), mesh=mesh)


def train(
    data: str | Path,
    *,
    output_dir: str | Path = "outputs",
    method: Literal["onthego", "onthego-splat"] = "onthego-splat",
    steps: int | None = None,
    downscale: float | None = None,
    use_uncertainty: bool = True,
) -> Run:
    """Train as `ns-train` does, with no viewer. Steps and downscale suit the device and the capture unless given."""
    if method not in _METHODS:
        raise InputError(f"There is no method {method}. Choose {' or '.join(_METHODS)}.")
    config = deepcopy(_METHODS[method].config)
    config.data, config.output_dir, config.max_num_iterations = Path(data), Path(output_dir), steps or 0
    vars(config.pipeline.datamanager)["dataparser"].downscale_factor = downscale
    vars(config.pipeline.model)["use_uncertainty"] = use_uncertainty
    return load(train_run(config))


def load(config_path: str | Path) -> Run:
    """Open a run by its config.yml."""
    return Run(Path(config_path))
