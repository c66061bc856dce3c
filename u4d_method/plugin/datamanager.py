"""The datamanager runs U4D's stages once, in `ns-train`. Every other command reads what they left in the run."""

from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
from nerfstudio.cameras.rays import RayBundle
from nerfstudio.data.datamanagers.base_datamanager import VanillaDataManager, VanillaDataManagerConfig
from nerfstudio.data.pixel_samplers import PixelSamplerConfig
from nerfstudio.data.utils.dataloaders import FixedIndicesEvalDataloader, RandIndicesEvalDataloader
from tyro.conf import Suppress

from nerfstudio_onthego.core.errors import InputError, exit_on_input_error
from u4d_method.plugin.dataparser import RigParser, RigParserConfig, ShotDataset
from u4d_method.settings import MethodConfig


@dataclass
class RigDataManagerConfig(VanillaDataManagerConfig):
    """A rig's recording, and how it is reconstructed."""

    _target: type = field(default_factory=lambda: RigDataManager)
    settings: MethodConfig = field(default_factory=MethodConfig)
    scheduler: str | None = None
    """The address of a Dask scheduler, whose workers then run the stages (docs/cluster.md)."""
    cache_dir: Suppress[Path] = Path("outputs/cache")
    dataparser: Suppress[RigParserConfig] = field(default_factory=RigParserConfig)

    # Inherited settings that have no effect here are kept off the command line.
    train_num_rays_per_batch: Suppress[int] = 4096
    masks_on_gpu: Suppress[bool] = False
    images_on_gpu: Suppress[bool] = False
    train_num_images_to_sample_from: Suppress[int] = -1
    train_num_times_to_repeat_images: Suppress[int] = -1
    eval_num_rays_per_batch: Suppress[int] = 0
    eval_num_images_to_sample_from: Suppress[int] = -1
    eval_num_times_to_repeat_images: Suppress[int] = -1
    eval_image_indices: Suppress[tuple[int, ...] | None] = None
    camera_res_scale_factor: Suppress[float] = 1.0
    patch_size: Suppress[int] = 1
    pixel_sampler: Suppress[PixelSamplerConfig] = field(default_factory=PixelSamplerConfig)


class RigDataManager(VanillaDataManager[ShotDataset]):
    config: RigDataManagerConfig
    dataparser: RigParser

    def __init__(
        self, config: RigDataManagerConfig, *, test_mode: Literal["test", "val", "inference"] = "val", **kwargs: Any
    ) -> None:
        if test_mode == "val" and config.data and not config.dataparser.folder.exists():
            from u4d_method.pipeline import reconstruct

            folder = config.dataparser.folder
            reconstruct(config.data, folder, config.cache_dir, config.settings, scheduler=config.scheduler)
        super().__init__(config, test_mode=test_mode, **kwargs)

    def setup_train(self) -> None:
        self.train_pixel_sampler = PixelSamplerConfig().setup(num_rays_per_batch=self.config.train_num_rays_per_batch)

    def setup_eval(self) -> None:
        self.eval_dataloader = RandIndicesEvalDataloader(self.eval_dataset, device=self.device)
        self.fixed_indices_eval_dataloader = FixedIndicesEvalDataloader(self.eval_dataset, device=self.device)

    @cached_property
    def _triangles(self) -> torch.Tensor:
        """[n, 3, 3]: those of the instant, in the scene's frame."""
        parser = self.dataparser
        meshes = [surface.mesh for surface in parser.reconstruction.surfaces(parser.instant)]
        if not meshes:
            raise InputError(f"Frame {parser.instant} has no mesh. Choose another of the run's instants.")
        return torch.tensor(parser.frame.points(np.concatenate([mesh.vertices[mesh.faces] for mesh in meshes]))).float()

    @exit_on_input_error()
    def next_train(self, step: int) -> tuple[RayBundle, dict[str, Any]]:
        """Nothing trains on these: `ns-export` makes points of them. They come from all sides and aim at the meshes."""
        count = self.get_train_rays_per_batch()
        blend = torch.distributions.Dirichlet(torch.ones(3)).sample((count,))
        targets = torch.einsum("nk,nki->ni", blend, self._triangles[torch.randint(len(self._triangles), (count,))])
        directions = torch.nn.functional.normalize(torch.randn(count, 3), dim=-1)
        bundle = RayBundle(origins=targets - 4 * directions, directions=directions, pixel_area=torch.ones(count, 1))
        return bundle.to(self.device), {}

    def get_datapath(self) -> Path:
        """Where the viewer saves camera paths: never in the input."""
        return self.config.dataparser.folder.parent
