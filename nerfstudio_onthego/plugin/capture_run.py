"""A run on a capture: the settings that are chosen from the device and the input."""

from dataclasses import dataclass
from pathlib import Path
from statistics import median

from nerfstudio_onthego.core.console import say
from nerfstudio_onthego.core.errors import InputError
from nerfstudio_onthego.plugin.datamanager import CaptureDataManagerConfig
from nerfstudio_onthego.plugin.static_model import StaticModelConfig
from nerfstudio_onthego.plugin.trainer import TrainerConfig
from nerfstudio_onthego.uncertainty.features import tokens_per_photo


@dataclass
class CaptureRunConfig(TrainerConfig):
    max_num_iterations: int = 0
    """Steps in the whole run, resumed ones included. 0 suits them to the device and the capture's size."""
    steps_per_eval_image: int = 1000
    """Number of steps between single eval images."""

    def default_rays(self, device: str) -> int:
        """Rays a step."""
        raise NotImplementedError

    def default_steps(self, device: str, photos: int, pixels: int) -> int:
        """Steps for so many training photos, with so many pixels in all."""
        raise NotImplementedError

    def fit_model(self, device: str, focal_length: float) -> None:
        """Settle the model's size, for photos of this focal length in training pixels."""

    def resolve(self) -> None:
        super().resolve()
        data, device = self.pipeline.datamanager, self.machine.device_type
        assert isinstance(data, CaptureDataManagerConfig) and data.data
        if min(self.max_num_iterations, data.train_num_rays_per_batch, data.feature_tokens, data.patch_stride) < 0:
            raise InputError("Steps, rays, tokens and the stride cannot be negative. Correct the flags.")
        data.cache_dir, data.run_dir = self.output_dir / "cache", self.get_base_dir()
        checkpoints = self.load_dir or (self.load_checkpoint and self.load_checkpoint.resolve().parent)
        resumed = checkpoints.parent if checkpoints else None
        data.dataparser.prepare(data.data, cache_dir=data.cache_dir, run=data.run_dir, resumed=resumed)
        data.dataparser.resolve(device)
        capture = data.dataparser.capture
        factor, photos = data.dataparser.downscale_factor or 1, len(capture.train)
        pixels = round(sum(photo.camera.lens.width * photo.camera.lens.height for photo in capture.train) / factor**2)
        if Path(data.feature_model).is_dir():
            data.feature_model = str(Path(data.feature_model).resolve())
        side = median(min(photo.camera.lens.width, photo.camera.lens.height) for photo in capture.train) / factor
        assert isinstance(self.pipeline.model, StaticModelConfig)
        paper = self.pipeline.model.uncertainty.recipe == "paper"
        data.patch_share = data.patch_share or (1.0 if paper else 0.25)
        data.patch_stride = data.patch_stride or (4 if paper else min(max(round(side / 64), 1), 4))
        data.feature_tokens = data.feature_tokens or tokens_per_photo(photos, "cuda" if paper else device)
        data.train_num_rays_per_batch = data.train_num_rays_per_batch or self.default_rays(device)
        self.max_num_iterations = self.max_num_iterations or self.default_steps(device, photos, pixels)
        self.fit_model(device, median(photo.camera.lens.fx for photo in capture.train) / factor)
        if capture.missing:
            say(f"{capture.missing} of the listed frames have no file and are left out.")
        say(
            f"Training on {photos} photos at 1/{factor:g} size ({len(capture.test)} kept for testing): "
            f"{self.max_num_iterations} steps on {device}."
        )
