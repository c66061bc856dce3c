"""Feeding a capture to a model. Construction reads no pixels, because `ns-*` commands build it freely."""

from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, TypeVar

import torch
import tyro
from nerfstudio.cameras.rays import RayBundle
from nerfstudio.data.datamanagers.base_datamanager import VanillaDataManager, VanillaDataManagerConfig
from nerfstudio.data.pixel_samplers import PixelSamplerConfig
from nerfstudio.data.utils.dataloaders import FixedIndicesEvalDataloader, RandIndicesEvalDataloader

from nerfstudio_onthego.capture.patches import PATCH_SIDE, PatchSampler
from nerfstudio_onthego.capture.views import View, load_view, load_views
from nerfstudio_onthego.plugin.dataparser import CaptureParser, CaptureParserConfig, PhotoDataset
from nerfstudio_onthego.uncertainty.features import DEFAULT_MODEL, Features, load_features

Setting = TypeVar("Setting")
Hidden = Annotated[Setting, tyro.conf.Suppress]


@dataclass
class CaptureDataManagerConfig(VanillaDataManagerConfig):
    """Photos, their features, and the patches drawn from them."""

    _target: type = field(default_factory=lambda: CaptureDataManager)
    dataparser: CaptureParserConfig = field(default_factory=CaptureParserConfig)
    """How photos are read."""
    train_num_rays_per_batch: int = 0
    """Rays a step. 0 suits them to the device."""
    patch_share: float = 0.0
    """The share of them that comes in patches of 8×8, for the uncertainty. Lone rays teach the scene faster, so 0
    means a quarter, or all of them for the paper's recipe."""
    patch_stride: int = 0
    """Pixels between the rays of a patch. 0 means 4, or less for photos under 224 pixels a side."""
    feature_model: str = DEFAULT_MODEL
    """DINOv2 ViT-S/14: its name on the Hugging Face hub, or a folder."""
    feature_tokens: int = 0
    """The most DINOv2 tokens a photo gets. 0 suits them to the device and the number of photos."""
    cache_dir: Hidden[Path] = Path("outputs/cache")
    run_dir: Hidden[Path] = Path("outputs")

    # Inherited settings that have no effect here are kept off the command line.
    masks_on_gpu: Hidden[bool] = False
    images_on_gpu: Hidden[bool] = False
    train_num_images_to_sample_from: Hidden[int] = -1
    train_num_times_to_repeat_images: Hidden[int] = -1
    eval_num_rays_per_batch: Hidden[int] = 0
    eval_num_images_to_sample_from: Hidden[int] = -1
    eval_num_times_to_repeat_images: Hidden[int] = -1
    eval_image_indices: Hidden[tuple[int, ...] | None] = None
    camera_res_scale_factor: Hidden[float] = 1.0
    patch_size: Hidden[int] = 1
    pixel_sampler: Hidden[PixelSamplerConfig] = field(default_factory=PixelSamplerConfig)


class CaptureDataManager(VanillaDataManager[PhotoDataset]):
    config: CaptureDataManagerConfig
    dataparser: CaptureParser

    @cached_property
    def views(self) -> list[View]:
        """The training photos, undistorted, with cameras in the scene's frame."""
        for photo in self.dataparser.capture.test if self.test_mode == "val" else ():
            load_view(photo)  # A damaged test photo is to show now, not in the middle of training.
        return load_views(self.dataparser.capture.train)

    @cached_property
    def patches(self) -> PatchSampler:
        return PatchSampler(self.views, stride=self.config.patch_stride, device=self.device)

    @cached_property
    def features(self) -> Features:
        config, photos = self.config, [view.rgb for view in self.views]
        return load_features(
            photos,
            model=config.feature_model,
            limit=config.feature_tokens,
            cache_dir=config.cache_dir,
            device=self.device,
        )

    def setup_train(self) -> None:
        # It draws nothing: ns-export sets the size of its batches on it.
        self.train_pixel_sampler = PixelSamplerConfig().setup(num_rays_per_batch=self.config.train_num_rays_per_batch)

    def setup_eval(self) -> None:
        self.fixed_indices_eval_dataloader = FixedIndicesEvalDataloader(self.eval_dataset, device=self.device)
        self.eval_dataloader = RandIndicesEvalDataloader(self.eval_dataset, device=self.device)

    def next_train(self, step: int) -> tuple[RayBundle, dict[str, Any]]:
        """The rays of the patches, then those of the lone pixels."""
        rays = self.get_train_rays_per_batch()
        patches = self.patches.sample(max(1, round(rays * self.config.patch_share) // PATCH_SIDE**2))
        pixels = self.patches.sample(max(1, rays - patches.valid.numel()), side=1)
        # ns-export takes its points from here, and drops those that coincide.
        parts = [self.patches.rays(part, jitter=self.test_mode != "val") for part in (patches, pixels)]
        origins, directions = map(torch.cat, zip(*parts, strict=True))
        bundle = RayBundle(
            origins=origins,
            directions=directions,
            pixel_area=torch.ones_like(origins[:, :1]),
            camera_indices=torch.cat([patches.view.repeat_interleave(PATCH_SIDE**2), pixels.view])[:, None],
        )
        return bundle, {"patches": patches, "pixels": pixels}

    def get_datapath(self) -> Path:
        """Where the viewer saves camera paths: never in the input."""
        return self.config.run_dir
