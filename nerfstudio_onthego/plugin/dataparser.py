"""A capture in the scene's frame and at the training size, as nerfstudio sees it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path, PureWindowsPath
from typing import Any

import numpy as np
import torch
import tyro
from nerfstudio.data.dataparsers.base_dataparser import DataParser, DataParserConfig, DataparserOutputs
from nerfstudio.data.datasets.base_dataset import InputDataset
from nerfstudio.data.scene_box import SceneBox

from nerfstudio_onthego.capture.frame import SceneFrame
from nerfstudio_onthego.capture.layouts import Unposed, read_capture, recognise
from nerfstudio_onthego.capture.poses import stored
from nerfstudio_onthego.capture.records import Capture, Photo
from nerfstudio_onthego.capture.views import read_valid
from nerfstudio_onthego.core.cameras import Camera
from nerfstudio_onthego.core.console import say
from nerfstudio_onthego.core.errors import InputError, exit_on_input_error
from nerfstudio_onthego.plugin.cameras import to_nerfstudio

MAX_PHOTO_PIXELS = {"cpu": 200_000, "cuda": 1_000_000}
MAX_TOTAL_PIXELS = {"cpu": 150_000_000, "cuda": 500_000_000}
STAND_IN_TEST_PHOTOS = 8


@dataclass
class CaptureParserConfig(DataParserConfig):
    """How photos are read."""

    _target: type = field(default_factory=lambda: CaptureParser)
    data: tyro.conf.Suppress[Path] = Path()
    downscale_factor: float | None = None
    """Divide the photos' sides by this. By default, by the smallest whole number that suits the device."""
    video_frames: int = 0
    """How many frames of a video to use. 0 suits them to how far the camera moves."""
    poses: tyro.conf.Suppress[Path | None] = None
    """The run's folder of recovered poses, for input that came without any."""
    upright: tyro.conf.Suppress[bool] = False
    """Whether given poses were found to heed EXIF. Runs from before this was looked into read pixels as stored."""
    any_case: tyro.conf.Suppress[bool] = False
    """Whether listed names match in any letter case. Runs from before they did left such photos out."""
    transform: tyro.conf.Suppress[list[list[float]] | None] = None
    scale: tyro.conf.Suppress[float] = 1.0
    """The scene's frame. It is stored so that a run never depends on how it would be fitted today."""

    def __getstate__(self) -> dict[str, Any]:
        """What `config.yml` holds."""
        return {name: value for name, value in vars(self).items() if name != "capture"}

    @cached_property
    def capture(self) -> Capture:
        """In its own world and at its files' size. It is read once, however often nerfstudio builds the parser."""
        if self.poses:
            return stored.read_recovered(self.poses, self.data)
        return self._as_trained(read_capture(self.data, upright=self._settled_upright))

    def _as_trained(self, capture: Capture) -> Capture:
        def exact(photos: Sequence[Photo]) -> tuple[Photo, ...]:
            return tuple(photo for photo in photos if photo.path.name.startswith(PureWindowsPath(photo.listed_as).name))

        # On a file system that ignores case, those runs had all the photos too.
        if self.transform is None or self.any_case or Path(str(capture.train[0].path).swapcase()).exists():
            return capture
        return replace(capture, train=exact(capture.train), test=exact(capture.test), unused=exact(capture.unused))

    @property
    def _settled_upright(self) -> bool | None:
        return None if self.transform is None else self.upright

    def prepare(self, data: Path, *, cache_dir: Path, run: Path, resumed: Path | None) -> None:
        """Read the input of a training run. If it has no poses, take those of the `resumed` run, or recover them."""
        if self.downscale_factor is not None and not self.downscale_factor >= 1:
            raise InputError(f"A downscale-factor of {self.downscale_factor} would enlarge photos. Use 1 or more.")
        poses = (stored.kept_by(resumed) if resumed else None) or self.poses
        found = recognise(data, upright=self._settled_upright) if data.exists() or not poses else None
        if isinstance(found, Unposed):
            if poses:
                stored.check_unchanged(poses, found, data)
            elif resumed:
                raise InputError(
                    f"{resumed} holds no poses for {data}. Resume it with the input that it was trained on."
                )
            poses = poses or stored.recover_cached(found, data, cache_dir, video_frames=self.video_frames)
        self.data, self.poses = data, stored.keep_in_run(poses, run) if poses else None
        if self.poses:
            self.capture = stored.read_recovered(self.poses, data)
        elif isinstance(found, Capture):
            self.capture = self._as_trained(found)

    def resolve(self, device: str) -> None:
        capture = self.capture
        if self.transform is None:
            frame = SceneFrame.fitted_to([photo.camera for photo in capture.train])
            self.transform, self.scale = frame.transform.tolist(), frame.scale
            self.any_case = True
            self.upright = any(photo.orientation != 1 for photo in capture.train + capture.test + capture.unused)
        if self.downscale_factor is None:
            areas = [photo.camera.lens.width * photo.camera.lens.height for photo in capture.train]
            excess = max(float(np.median(areas)) / MAX_PHOTO_PIXELS[device], sum(areas) / MAX_TOTAL_PIXELS[device])
            self.downscale_factor = math.ceil(math.sqrt(excess))


class CaptureParser(DataParser):
    config: CaptureParserConfig

    def __init__(self, config: CaptureParserConfig) -> None:
        super().__init__(config)
        config.resolve("cpu")
        given = config.capture
        self.frame = SceneFrame(transform=np.array(config.transform), scale=config.scale)
        self.capture = replace(
            given, train=self._placed(given.train), test=self._placed(given.test), unused=self._placed(given.unused)
        )
        """Cameras in the scene's frame, at the training size. `frame.points` brings the point cloud there."""

    def _placed(self, photos: Sequence[Photo]) -> tuple[Photo, ...]:
        def place(camera: Camera) -> Camera:
            size = (max(1, round(side / factor)) for side in (camera.lens.width, camera.lens.height))
            return self.frame.camera(Camera(camera.lens.resized(*size), camera.to_world))

        factor = self.config.downscale_factor or 1
        return tuple(replace(photo, camera=place(photo.camera)) for photo in photos)

    def _generate_dataparser_outputs(self, split: str = "train", **kwargs: Any) -> DataparserOutputs:
        photos = self.capture.train if split == "train" else self.capture.test
        if not photos:
            photos = self.capture.train[:: math.ceil(len(self.capture.train) / STAND_IN_TEST_PHOTOS)]
            say(f"The capture names no test photos, so evaluation uses {len(photos)} that were trained on.")
        return DataparserOutputs(
            image_filenames=[photo.path for photo in photos],
            cameras=to_nerfstudio([photo.camera for photo in photos]),
            scene_box=SceneBox(aabb=torch.tensor([[-1.0] * 3, [1.0] * 3])),
            metadata={"photos": photos},
            dataparser_transform=torch.tensor(self.frame.transform).float(),
            dataparser_scale=self.frame.scale,
        )


class PhotoDataset(InputDataset):
    """Photos in their own pixel grid, with their lens distortion."""

    def get_numpy_image(self, image_idx: int) -> np.ndarray:
        with exit_on_input_error():
            return self.metadata["photos"][image_idx].read()

    def get_metadata(self, data: dict) -> dict:
        with exit_on_input_error():
            return {"mask": torch.from_numpy(read_valid(self.metadata["photos"][data["image_idx"]]))[..., None]}
