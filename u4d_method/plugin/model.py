"""The model has nothing to learn: it casts rays at the meshes of one frame."""

from dataclasses import dataclass, field
from functools import lru_cache
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from nerfstudio.cameras.cameras import Cameras
from nerfstudio.cameras.rays import RayBundle
from nerfstudio.data.scene_box import OrientedBox
from nerfstudio.models.base_model import Model, ModelConfig
from nerfstudio.utils.colormaps import apply_depth_colormap
from torch import Tensor
from tyro.conf import Suppress

from nerfstudio_onthego.plugin.metrics import psnr

if TYPE_CHECKING:
    from u4d_method.export.render import Renderer

BACKGROUND = 0.15
_BEYOND_THE_BOX = 2.0
"""A miss is this much farther than the origin, so that `ns-export tsdf` sees empty space along it."""


@dataclass
class MeshModelConfig(ModelConfig):
    """Ray casting."""

    _target: type = field(default_factory=lambda: MeshModel)
    enable_collider: Suppress[bool] = False
    collider_params: Suppress[dict[str, float] | None] = None
    loss_coefficients: Suppress[dict[str, float]] = field(default_factory=dict)
    eval_num_rays_per_chunk: Suppress[int] = 1 << 18
    prompt: Suppress[str | None] = None


class MeshModel(Model):
    def populate_modules(self) -> None:
        self.parser = self.kwargs["metadata"]["parser"]
        self.renderer_at = lru_cache(maxsize=8)(self._load)

    def _load(self, frame: int) -> "Renderer":
        from u4d_method.export.render import Renderer

        result = self.parser.reconstruction
        return Renderer(result.surfaces(frame), sorted({instance["class"] for instance in result.scene["instances"]}))

    def get_param_groups(self) -> dict[str, list[torch.nn.Parameter]]:
        return {}

    def get_outputs(self, ray_bundle: RayBundle | Cameras) -> dict[str, Any]:
        """At the config's instant, whatever the rays' times: the exporters, which come this way, must see one frame."""
        assert isinstance(ray_bundle, RayBundle)
        return self._render(ray_bundle, self.parser.instant)

    def get_outputs_for_camera(self, camera: Cameras, obb_box: OrientedBox | None = None) -> dict[str, Tensor]:
        """At the camera's time, from 0 for the first frame to 1 for the last."""
        frame = self.parser.instant
        if camera.times is not None:
            frame = round(float(camera.times.ravel()[0].clamp(0, 1)) * (self.parser.reconstruction.frames - 1))
        return self._render(camera.generate_rays(camera_indices=0, keep_shape=True), frame, obb_box)

    def _render(self, rays: RayBundle, frame: int, box: OrientedBox | None = None) -> dict[str, Tensor]:
        origins, directions = (values.reshape(-1, 3).numpy(force=True) for values in (rays.origins, rays.directions))
        placement = self.parser.frame
        rotation, shift = placement.transform[:, :3], placement.transform[:, 3]
        found = self.renderer_at(frame)((origins / placement.scale - shift) @ rotation, directions @ rotation)
        depth = found["distance"] * placement.scale
        hit = np.isfinite(depth)
        if box is not None:
            points = torch.tensor(origins + directions * np.where(hit, depth, 0)).to(box.R)
            hit &= box.within(points).numpy(force=True)[:, None]
        outputs = {
            "rgb": np.where(hit, found["rgb"], BACKGROUND),
            "depth": np.where(hit, depth, np.linalg.norm(origins, axis=-1, keepdims=True) + _BEYOND_THE_BOX),
            "accumulation": hit,
            "normals": ((found["normal"] * hit @ rotation.T + 1) / 2).clip(0, 1),
            "instance": found["instance"] * hit,
            "class": found["class"] * hit,
        }
        return {
            name: torch.as_tensor(values, dtype=torch.float32, device=self.device).reshape(*rays.shape, -1)
            for name, values in outputs.items()
        }

    def get_rgba_image(self, outputs: dict[str, Tensor], output_name: str = "rgb") -> Tensor:
        return torch.cat([outputs[output_name], outputs["accumulation"]], dim=-1)

    def get_image_metrics_and_images(
        self, outputs: dict[str, Tensor], batch: dict[str, Tensor]
    ) -> tuple[dict[str, float], dict[str, Tensor]]:
        """Colours are compared where the masks have an instance."""
        photo, masked = batch["image"].to(self.device), batch["mask"][..., 0].to(self.device)
        drawn = outputs["accumulation"][..., 0] > 0
        metrics = {"psnr": float(psnr(outputs["rgb"], photo, masked))}
        metrics["silhouette_iou"] = float(((drawn & masked).sum() + 1) / ((drawn | masked).sum() + 1))
        return metrics, {
            "img": torch.cat([photo, outputs["rgb"]], dim=1),
            "instance": outputs["instance"],
            "depth": apply_depth_colormap(outputs["depth"], outputs["accumulation"]),
        }
