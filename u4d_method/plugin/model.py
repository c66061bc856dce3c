"""The model has nothing to learn: it draws the meshes of one frame."""

from collections import UserDict
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from nerfstudio.cameras.cameras import Cameras, CameraType
from nerfstudio.cameras.rays import RayBundle
from nerfstudio.data.scene_box import OrientedBox
from nerfstudio.models.base_model import Model, ModelConfig
from nerfstudio.utils.colormaps import apply_depth_colormap
from torch import Tensor
from tyro.conf import Suppress

from nerfstudio_onthego.plugin.cameras import from_nerfstudio
from nerfstudio_onthego.plugin.metrics import psnr
from nerfstudio_onthego.plugin.uninterrupted import uninterrupted
from u4d_method.plugin.viewer import Look, TakePanel

if TYPE_CHECKING:
    from u4d_method.export.render import Renderer, Tableau
    from u4d_method.surface.raster import Hits

_BEYOND_THE_BOX = 2.0
"""A miss is this much farther than the origin, so that `ns-export tsdf` sees empty space along it."""


@dataclass
class MeshModelConfig(ModelConfig):
    """Drawing the meshes."""

    _target: type = field(default_factory=lambda: MeshModel)
    enable_collider: Suppress[bool] = False
    collider_params: Suppress[dict[str, float] | None] = None
    loss_coefficients: Suppress[dict[str, float]] = field(default_factory=dict)
    eval_num_rays_per_chunk: Suppress[int] = 1 << 18
    prompt: Suppress[str | None] = None


class Outputs(UserDict):
    """Pictures that are drawn when first asked for: the viewer and `ns-render` mostly want one of the eight."""

    def __init__(self, recipes: dict[str, Callable[[], np.ndarray]], device: torch.device) -> None:
        super().__init__(recipes)
        self.device = device

    def __getitem__(self, name: str) -> Tensor:
        if callable(recipe := self.data[name]):
            self.data[name] = torch.as_tensor(recipe(), dtype=torch.float32, device=self.device)
        return self.data[name]


class MeshModel(Model):
    def populate_modules(self) -> None:
        self.parser = self.kwargs["metadata"]["parser"]
        self.look, self.panel = Look(), TakePanel()

    @cached_property
    def renderer(self) -> "Renderer":
        from u4d_method.export.render import Renderer

        return Renderer(self.parser.reconstruction)

    def get_param_groups(self) -> dict[str, list[torch.nn.Parameter]]:
        return {}

    def get_outputs(self, ray_bundle: RayBundle | Cameras) -> Any:
        """At the config's instant, whatever the rays' times: the exporters, which come this way, must see one frame."""
        assert isinstance(ray_bundle, RayBundle)
        tableau = self.renderer.at(self.parser.instant)
        return self._outputs(tableau, *self._cast(tableau, ray_bundle))

    @uninterrupted()
    def get_outputs_for_camera(self, camera: Cameras, obb_box: OrientedBox | None = None) -> Any:
        """At the camera's time, from 0 for the first frame to 1 for the last."""
        frame, look = self.parser.instant, self.look
        if camera.times is not None:
            frame = round(float(camera.times.ravel()[0].clamp(0, 1)) * (self.parser.reconstruction.frames - 1))
        tableau, seer = self.renderer.at(frame, look.hidden), self.parser.frame.world_camera(from_nerfstudio(camera))
        if int(camera.camera_type) == CameraType.PERSPECTIVE.value:
            hits, origins = tableau.seen_by(seer), self.parser.frame.points(seer.centre)
        else:
            hits, origins = self._cast(tableau, camera.generate_rays(camera_indices=0, keep_shape=True))
        if obb_box is not None:
            points = torch.as_tensor(self.parser.frame.points(hits.blend(tableau.mesh.vertices))).to(obb_box.R)
            hits = hits.keeping(obb_box.within(points).numpy(force=True))

        def rgb() -> np.ndarray:
            picture = tableau.picture(hits, look.colouring, seer.centre)
            if look.skeletons and origins.ndim == 1:
                tableau.draw_skeletons(picture, seer)
            return picture

        outputs = self._outputs(tableau, hits, origins)
        outputs["rgb"] = rgb
        return outputs

    def _cast(self, tableau: "Tableau", rays: RayBundle) -> tuple["Hits", np.ndarray]:
        origins, directions = rays.origins.numpy(force=True), rays.directions.numpy(force=True)
        placement = self.parser.frame
        return tableau.met_by(placement.world_points(origins), directions @ placement.transform[:, :3]), origins

    def _outputs(self, tableau: "Tableau", hits: "Hits", origins: np.ndarray) -> Outputs:
        """`origins` are in the scene's frame: one for all rays, or one each."""
        from u4d_method.export.render import BACKGROUND

        def depth() -> np.ndarray:
            starts = origins if origins.ndim == 1 else origins.reshape(-1, 3)[hits.pixels]
            steps = hits.blend(self.parser.frame.points(tableau.mesh.vertices)) - starts.astype(np.float32)
            far = np.linalg.norm(origins, axis=-1).ravel() + _BEYOND_THE_BOX
            return hits.picture(np.sqrt(np.einsum("ni,ni->n", steps, steps)), far)[..., None]

        def normals() -> np.ndarray:
            blended = hits.blend(tableau.normals @ self.parser.frame.transform[:, :3].T)
            blended /= np.linalg.norm(blended, axis=-1, keepdims=True) + 1e-9
            return hits.picture(((blended + 1) / 2).clip(0, 1), 0.5)

        def flat(by: Any, background: float = 0) -> Callable[[], np.ndarray]:
            return lambda: hits.picture(hits.blend(tableau.colours(by)).clip(0, 1), background)

        recipes = {
            "rgb": flat("texture", BACKGROUND),
            "depth": depth,
            "accumulation": lambda: hits.picture(np.ones((len(hits.pixels), 1), np.float32)),
            "normals": normals,
        }
        return Outputs(recipes | {by: flat(by) for by in ("instance", "class", "motion", "key_frames")}, self.device)

    def get_rgba_image(self, outputs: dict[str, Tensor], output_name: str = "rgb") -> Tensor:
        return torch.cat([outputs[output_name], outputs["accumulation"]], dim=-1)

    @cached_property
    def _measures(self) -> dict[str, np.ndarray]:
        """For each evaluated image. Where one is undefined, the others' mean keeps nerfstudio's average right."""
        from u4d_method.export.measures import measure_frame

        shots = self.parser.get_dataparser_outputs("val").metadata["shots"]
        frames = {frame: measure_frame(self.parser.reconstruction, frame) for frame in {frame for _, frame in shots}}
        found = {name: np.array([frames[f][name][view] for view, f in shots]) for name in frames[shots[0][1]]}
        return {name: np.nan_to_num(own, nan=np.nanmean(own)) for name, own in found.items() if np.isfinite(own).any()}

    def get_image_metrics_and_images(
        self, outputs: dict[str, Tensor], batch: dict[str, Any]
    ) -> tuple[dict[str, float], dict[str, Tensor]]:
        """Colours are compared where the masks have an instance."""
        photo, masked = batch["image"].to(self.device), batch["mask"][..., 0].to(self.device)
        drawn = outputs["accumulation"][..., 0] > 0
        metrics = {"psnr": float(psnr(outputs["rgb"], photo, masked))}
        metrics["silhouette_iou"] = float(((drawn & masked).sum() + 1) / ((drawn | masked).sum() + 1))
        metrics |= {name: float(values[batch["image_idx"]]) for name, values in self._measures.items()}
        return metrics, {
            "img": torch.cat([photo, outputs["rgb"]], dim=1),
            "instance": outputs["instance"],
            "depth": apply_depth_colormap(outputs["depth"], outputs["accumulation"]),
        }
