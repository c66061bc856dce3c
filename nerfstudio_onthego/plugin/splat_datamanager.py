"""Feeding a capture to the splats: one whole view a step, and the points to start from."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from nerfstudio_onthego.capture.patches import PATCH_SIDE
from nerfstudio_onthego.core.console import say
from nerfstudio_onthego.plugin.datamanager import CaptureDataManager, CaptureDataManagerConfig

_FEW_SEEDS = 100


@dataclass
class SplatDataManagerConfig(CaptureDataManagerConfig):
    """Photos, their features, and the patches that train the uncertainty."""

    _target: type = field(default_factory=lambda: SplatDataManager)
    train_num_rays_per_batch: int = 0
    """Pixels a step that train the uncertainty, in patches of 8×8. 0 suits them to the device."""


class SplatDataManager(CaptureDataManager):
    def seed_points(self) -> np.ndarray:
        """[n, 3] in the scene's frame."""
        from nerfstudio_onthego.capture import seeds
        from nerfstudio_onthego.capture.model_points import model_points

        if path := self.dataparser.capture.points_path:
            points = model_points(path, self.dataparser.capture) if path.is_dir() else seeds.read_point_cloud(path)
            if len(points) >= _FEW_SEEDS:
                return self.dataparser.frame.points(points)
            say(f"{path} holds only {len(points)} points, so seed points are triangulated from the photos.")
        points = seeds.triangulate_cached(self.views, self.config.cache_dir)
        if len(points) < _FEW_SEEDS:
            say(f"Only {len(points)} points could be triangulated. If the result is poor, check the camera poses.")
        return points

    def next_train(self, step: int) -> tuple[Any, dict[str, Any]]:
        """A view and its camera. Every view has its turn in an epoch, in an order that a resumed run repeats."""
        if self.test_mode != "val":  # ns-export pointcloud asks for rays here.
            return super().next_train(step)
        epoch, turn = divmod(step, len(self.views))
        index = int(np.random.default_rng(epoch).permutation(len(self.views))[turn])
        patches = self.patches.sample(max(1, self.config.train_num_rays_per_batch // PATCH_SIDE**2), index)
        view = self.views[index]
        return view.camera, {"step": step, "index": index, "view": view, "patches": patches}

    def get_train_rays_per_batch(self) -> int:
        """The pixels of a view, by which nerfstudio reports speed and paces the viewer."""
        if self.test_mode != "val":
            return super().get_train_rays_per_batch()
        lens = self.dataparser.capture.train[0].camera.lens
        return lens.width * lens.height
