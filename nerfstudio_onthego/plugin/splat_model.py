"""Gaussian splats as a nerfstudio model."""

import math
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Literal

import cv2
import numpy as np
import torch
import tyro
from nerfstudio.cameras.cameras import Cameras, CameraType
from nerfstudio.cameras.rays import RayBundle
from nerfstudio.data.scene_box import OrientedBox
from nerfstudio.engine.callbacks import TrainingCallback, TrainingCallbackAttributes, TrainingCallbackLocation
from nerfstudio.model_components import renderers
from nerfstudio.models.splatfacto import SplatfactoModel
from torch import Tensor, nn

from nerfstudio_onthego.capture.views import View
from nerfstudio_onthego.core.cameras import Camera, Lens
from nerfstudio_onthego.core.errors import InputError, exit_on_input_error
from nerfstudio_onthego.core.undistort import covering_pinhole
from nerfstudio_onthego.plugin.cameras import from_nerfstudio
from nerfstudio_onthego.plugin.splat_datamanager import SplatDataManager
from nerfstudio_onthego.plugin.static_model import StaticModel, StaticModelConfig
from nerfstudio_onthego.plugin.uninterrupted import uninterrupted
from nerfstudio_onthego.splats import densify, rays
from nerfstudio_onthego.splats.exposure import Exposure
from nerfstudio_onthego.splats.gaussians import DC, Gaussians, Picture
from nerfstudio_onthego.uncertainty.agenda import Agenda

HALF_SIZE_UNTIL = 0.3
"""The share of the run that trains on photos at half their size."""
PLAIN_COLOUR_UNTIL = 0.1
"""The share of the run in which colour does not depend on direction."""
_TEXTURE_VIEWS = 48
_MAX_FOCAL = 3000.0


@dataclass
class SplatModelConfig(StaticModelConfig):
    """Gaussian splats of the static scene."""

    _target: type = field(default_factory=lambda: SplatModel)
    max_gaussians: int = 0
    """The cap on Gaussians, which bounds memory and the time of a step. 0 suits it to the device and the steps."""
    sh_degree: Literal[0, 1, 2, 3] = 3
    """The degree of the spherical harmonics that let colour depend on direction."""
    eval_num_rays_per_chunk: tyro.conf.Suppress[int] = 0


class SplatModel(StaticModel, SplatfactoModel):
    """It descends from splatfacto because the viewer and `ns-export gaussian-splat` recognise splats by that class."""

    config: SplatModelConfig  # type: ignore[assignment]
    background_color: Tensor
    agenda = Agenda(shares=(0.1, 0.2, 0.35, 0.6), pixels=30_000, total_pixels=6_000_000)

    def populate_modules(self) -> None:
        super().populate_modules()
        shapes = (3,), (3,), (4,), (1,), (3,), ((self.config.sh_degree + 1) ** 2 - 1, 3)
        self.gauss_params = nn.ParameterDict(
            {name: torch.zeros(0, *shape) for name, shape in zip(Gaussians._fields, shapes, strict=True)}
        )
        self.densifier = densify.Densifier(self.config.max_gaussians)
        self.exposure = Exposure(self.num_train_data)
        self.register_buffer("background_color", torch.zeros(3))
        # The viewer abandons a render by raising an exception at any line, which numba's compiler would not survive.
        self._rasterise(Camera(Lens(width=1, height=1, fx=1, fy=1, cx=0, cy=0), np.eye(4)))

    @property
    def gaussians(self) -> Gaussians:
        return Gaussians(**self.gauss_params)

    @property
    def shs_0(self) -> Tensor:
        """splatfacto's own treats degree 0 differently, as does its `colors`."""
        return self.features_dc

    @property
    def colors(self) -> Tensor:
        return 0.5 + DC * self.features_dc

    def set_background(self, background_color: Tensor) -> None:
        """The viewer calls this for every frame. Its colour applies while it crops, and never to training."""

    def load_state_dict(self, state: dict[str, Any], **options: Any) -> Any:  # type: ignore[override]
        """Resize in place, because the optimisers already hold the parameters. splatfacto's own would swap them."""
        count = len(state.get("gauss_params.means", ()))
        for parameter in self.gaussians:
            parameter.data = parameter.new_empty(count, *parameter.shape[1:])
        self.densifier.reset(count)
        return nn.Module.load_state_dict(self, state, **options)

    def get_param_groups(self) -> dict[str, list[nn.Parameter]]:
        exposure = {"exposure": list(self.exposure.parameters())}
        return super().get_param_groups() | self.get_gaussian_param_groups() | exposure

    def get_training_callbacks(
        self, training_callback_attributes: TrainingCallbackAttributes
    ) -> list[TrainingCallback]:
        given = training_callback_attributes
        assert given.pipeline and given.trainer and given.optimizers
        data, optimisers, steps = given.pipeline.datamanager, given.optimizers, given.trainer.config.max_num_iterations
        assert isinstance(data, SplatDataManager)
        if not self.num_points:
            self._start(data)
        callbacks = super().get_training_callbacks(given)

        def refine(step: int) -> None:
            self.densifier.observe(*self._pull)
            finished = densify.round_ending_at(step, steps)
            if finished and (refined := self.densifier.refine(self.gaussians, finished)):
                densify.replace_parameters(self.gauss_params, optimisers.optimizers, *refined)
                optimisers.parameters |= self.get_gaussian_param_groups()

        return [*callbacks, TrainingCallback([TrainingCallbackLocation.AFTER_TRAIN_ITERATION], refine)]

    def _start(self, data: SplatDataManager) -> None:
        from nerfstudio_onthego.splats.start import initial_gaussians, mean_colour

        limit, degree = self.config.max_gaussians // 2, self.config.sh_degree
        start = initial_gaussians(data.seed_points(), data.views, limit=limit, degree=degree)
        for parameter, values in zip(self.gaussians, start, strict=True):
            parameter.data = values.to(self.device)
        self.densifier.reset(self.num_points)
        self.background_color.copy_(mean_colour(data.views))

    @property
    def _reduction(self) -> int:
        return 2 if self.progress <= HALF_SIZE_UNTIL else 1

    def forward(self, request: Camera | Cameras | RayBundle) -> dict[str, Any]:  # type: ignore[override]
        """Training passes one of our own cameras, and everything else one of nerfstudio's types."""
        if not isinstance(request, Camera):
            return self.get_outputs(request)
        from nerfstudio_onthego.splats.rasteriser import rasterise

        gaussians, lens = self.gaussians, request.lens
        lens = lens.resized(math.ceil(lens.width / self._reduction), math.ceil(lens.height / self._reduction))
        if self.progress <= PLAIN_COLOUR_UNTIL:
            gaussians = gaussians._replace(features_rest=gaussians.features_rest.detach()[:, :0])
        pull = torch.empty(self.num_points, 2, device=self.device)
        self._pull = pull, lens.fx
        return {"picture": rasterise(gaussians, Camera(lens, request.to_world), self.background_color, pull=pull)}

    def get_metrics_dict(self, outputs: dict[str, Any], batch: dict[str, Any]) -> dict[str, Any]:
        return {"gaussian_count": self.num_points}

    def get_loss_dict(
        self, outputs: dict[str, Any], batch: dict[str, Any], metrics_dict: Any = None
    ) -> dict[str, Tensor]:
        from nerfstudio_onthego.splats.photometric import photometric_loss

        picture: Picture = outputs["picture"]
        render = self.exposure(picture.colour, batch["index"])
        (photo, weights), losses = _at_size(batch["view"], render), {}
        render_hwc, photo_hwc = render.detach().permute(1, 2, 0), photo.permute(1, 2, 0)
        if self.uncertainty:
            patches = batch["patches"]
            x, y = (patches.pixels // self._reduction).unbind(-1)
            _, losses["uncertainty_loss"] = self.uncertainty(
                render_hwc[y, x], replace(patches, rgb=photo_hwc[y, x]), self.features, self.progress
            )
            weights *= self.uncertainty.weight_map(self.features, batch["index"], render_hwc, photo_hwc, self.progress)
        # Only opaque Gaussians fit a photo over every background, so the scene looks the same in any viewer.
        shift = torch.from_numpy(np.random.default_rng(batch["step"]).random((3, 1, 1))).to(render) - 0.5
        render = render.addcmul(1 - picture.accumulation, shift)
        return losses | {"photo_loss": photometric_loss(render, photo, weights)}

    def _rasterise(self, camera: Camera, crop: OrientedBox | None = None) -> Picture:
        from nerfstudio_onthego.splats.rasteriser import rasterise

        gaussians, override = self.gaussians, renderers.BACKGROUND_COLOR_OVERRIDE
        if crop is not None:
            gaussians = gaussians.select(crop.within(gaussians.means))
        background = self.background_color if override is None else override.to(self.background_color)
        return rasterise(gaussians, camera, background)

    def _through_lens(self, camera: Camera, crop: OrientedBox | None = None) -> Picture:
        return rays.distort(self._rasterise(Camera(covering_pinhole(camera.lens), camera.to_world), crop), camera.lens)

    @torch.no_grad()
    def draw(self, camera: Camera, photo: int | None = None) -> tuple[Tensor, Tensor]:
        picture = self._through_lens(camera)
        colour = picture.colour if photo is None else self.exposure(picture.colour, photo)
        return colour.clamp(0, 1).permute(1, 2, 0), rays.mean_depth(picture)

    def get_outputs(self, camera: Cameras | RayBundle) -> dict[str, Any]:
        if isinstance(camera, Cameras):
            return self.get_outputs_for_camera(camera)
        return self.get_outputs_for_camera_ray_bundle(camera)

    @torch.no_grad()
    @uninterrupted()
    def get_outputs_for_camera(self, camera: Cameras, obb_box: OrientedBox | None = None) -> dict[str, Tensor]:
        """A perspective camera's depth is along its axis, as splatfacto's is. Any other's is along the rays."""
        if int(camera.camera_type) == CameraType.PERSPECTIVE.value:
            picture = self._through_lens(from_nerfstudio(camera), obb_box)
        else:
            bundle = camera.generate_rays(camera_indices=0)
            # nerfstudio's fisheye divides by zero on its axis.
            axis = -camera.camera_to_worlds.reshape(3, 4)[:, 2]
            bundle.directions = torch.where(bundle.directions.isnan(), axis, bundle.directions)
            picture = self._look_along(bundle, obb_box)
        if (photo := self.requested_photo(camera.metadata)) is not None:
            picture = picture._replace(colour=self.exposure(picture.colour, photo))
        return _outputs(picture)

    @torch.no_grad()
    def get_outputs_for_camera_ray_bundle(self, camera_ray_bundle: RayBundle) -> dict[str, Tensor]:
        """For exporters. Rays with bounds are those of texturing, which cross a mesh half way."""
        bundle = camera_ray_bundle
        if bundle.fars is None:
            return _outputs(self._look_along(bundle))
        points = (bundle.origins + bundle.directions * bundle.fars / 2).reshape(-1, 3)
        chosen = self._cameras[:: math.ceil(len(self._cameras) / _TEXTURE_VIEWS)]
        cameras = [Camera(covering_pinhole(camera.lens), camera.to_world) for camera in chosen]
        rgb = rays.surface_colours(self._rasterise, cameras, points).T.reshape(*bundle.shape, 3).clamp(0, 1)
        return {"rgb": rgb, "depth": bundle.fars / 2, "accumulation": torch.ones_like(bundle.fars)}

    @property
    def _cameras(self) -> list[Camera]:
        return [photo.camera for photo in self.kwargs["metadata"]["photos"]]

    @exit_on_input_error()
    def _look_along(self, bundle: RayBundle, crop: OrientedBox | None = None) -> Picture:
        origins, directions = bundle.origins.reshape(-1, 3), bundle.directions.reshape(-1, 3)
        centres, owners = np.unique(origins.numpy(force=True), axis=0, return_inverse=True)
        if len(centres) > len(self._cameras):
            raise InputError("Splats cannot be drawn for a camera with no single centre. Choose another camera type.")
        assert bundle.pixel_area is not None
        # Exporters' scattered rays state no true size: those get the training photos' detail.
        focal = min(max(float(bundle.pixel_area.nanmedian()) ** -0.5, self._cameras[0].lens.fx), _MAX_FOCAL)
        planes = directions.new_empty(5, len(directions))
        for owner, centre in enumerate(centres):
            own = torch.from_numpy(owners.ravel() == owner).to(self.device)
            planes[:, own] = rays.look_along(
                partial(self._rasterise, crop=crop), centre, directions[own], focal
            ).stacked()
        return Picture.unstack(planes.view(5, *bundle.shape))


def _at_size(view: View, render: Tensor) -> tuple[Tensor, Tensor]:
    """The photo [3, h, w] and its valid pixels [h, w] as numbers, with the render's size and device."""
    size = render.shape[:0:-1]
    rgb = cv2.resize(view.rgb, size, interpolation=cv2.INTER_AREA)
    valid = cv2.resize(view.valid.astype(np.float32), size, interpolation=cv2.INTER_AREA) > 0.99
    return torch.from_numpy(np.stack(cv2.split(rgb))).to(render) / 255, torch.from_numpy(valid).to(render)


def _outputs(picture: Picture) -> dict[str, Tensor]:
    return {
        "rgb": torch.stack(picture.colour.clamp(0, 1).unbind(), dim=-1),
        "depth": rays.mean_depth(picture)[..., None],
        "accumulation": picture.accumulation[..., None],
    }
