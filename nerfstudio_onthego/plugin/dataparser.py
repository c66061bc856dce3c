"""A capture in the scene's frame and at the training size, as nerfstudio sees it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
import tyro
from nerfstudio.data.dataparsers.base_dataparser import DataParser, DataParserConfig, DataparserOutputs
from nerfstudio.data.datasets.base_dataset import InputDataset
from nerfstudio.data.scene_box import SceneBox

from nerfstudio_onthego.capture.frame import SceneFrame
from nerfstudio_onthego.capture.layouts import read_capture
from nerfstudio_onthego.capture.records import Capture, Photo
from nerfstudio_onthego.capture.views import read_valid
from nerfstudio_onthego.core.cameras import Camera
from nerfstudio_onthego.core.console import say
from nerfstudio_onthego.core.errors import InputError, exit_on_input_error
from nerfstudio_onthego.core.images import read_rgb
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
    transform: tyro.conf.Suppress[list[list[float]] | None] = None
    scale: tyro.conf.Suppress[float] = 1.0
    """The scene's frame. It is stored so that a run never depends on how it would be fitted today."""

    def resolve(self, capture: Capture, device: str) -> None:
        if self.transform is None:
            frame = SceneFrame.fitted_to([photo.camera for photo in capture.train])
            self.transform, self.scale = frame.transform.tolist(), frame.scale
        if self.downscale_factor is None:
            areas = [photo.camera.lens.width * photo.camera.lens.height for photo in capture.train]
            excess = max(float(np.median(areas)) / MAX_PHOTO_PIXELS[device], sum(areas) / MAX_TOTAL_PIXELS[device])
            self.downscale_factor = math.ceil(math.sqrt(excess))
        if not self.downscale_factor >= 1:
            raise InputError(f"A downscale-factor of {self.downscale_factor} would enlarge photos. Use 1 or more.")


class CaptureParser(DataParser):
    config: CaptureParserConfig

    def __init__(self, config: CaptureParserConfig) -> None:
        super().__init__(config)
        stored = read_capture(config.data)
        config.resolve(stored, "cpu")
        self.frame = SceneFrame(transform=np.array(config.transform), scale=config.scale)
        self.capture = replace(
            stored, train=self._placed(stored.train), test=self._placed(stored.test), unused=self._placed(stored.unused)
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
        photo = self.metadata["photos"][image_idx]
        with exit_on_input_error():
            return read_rgb(photo.path, (photo.camera.lens.width, photo.camera.lens.height))

    def get_metadata(self, data: dict) -> dict:
        with exit_on_input_error():
            return {"mask": torch.from_numpy(read_valid(self.metadata["photos"][data["image_idx"]]))[..., None]}
