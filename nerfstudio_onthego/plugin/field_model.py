"""The radiance field as a nerfstudio model."""

from dataclasses import dataclass, field
from typing import Any

import torch
from nerfstudio.cameras.rays import RayBundle
from nerfstudio.engine.callbacks import TrainingCallback, TrainingCallbackAttributes, TrainingCallbackLocation
from nerfstudio.model_components import renderers
from torch import Tensor

from nerfstudio_onthego.core.cameras import Camera
from nerfstudio_onthego.field.config import FieldConfig
from nerfstudio_onthego.field.radiance import BACKGROUND, RadianceField, Rendering
from nerfstudio_onthego.field.schedule import SCOUTING, Stage
from nerfstudio_onthego.field.space import FAR, Rays
from nerfstudio_onthego.plugin.static_model import StaticModel, StaticModelConfig
from nerfstudio_onthego.uncertainty.agenda import Agenda


@dataclass
class FieldModelConfig(StaticModelConfig):
    """A hash-grid radiance field of the static scene."""

    _target: type = field(default_factory=lambda: FieldModel)
    radiance: FieldConfig = field(default_factory=FieldConfig)
    """The field's size, sampling and regularisers."""
    eval_num_rays_per_chunk: int = 4096
    """Rays rendered at once."""


class FieldModel(StaticModel):
    config: FieldModelConfig
    agenda = Agenda(shares=(SCOUTING, 0.4, 0.65), pixels=16_000, total_pixels=2_000_000)

    def populate_modules(self) -> None:
        super().populate_modules()
        self.field = RadianceField(self.config.radiance, self.num_train_data)
        self._scouts = self._scouting = bool(self.uncertainty and self.uncertainty.review)
        self._reached = 0.0
        if str(self.kwargs["device"]) == "cpu":
            # The viewer abandons a render by raising an exception at any line, which numba would not survive.
            self.field(Rays.between(torch.zeros(1, 3), torch.eye(3)[:1], near=0.1), Stage(1.0))

    @property
    def stage(self) -> Stage:
        if self._scouting:
            return Stage.scouting(self.progress)
        planned = Stage.after_scouting(self.progress) if self._scouts else Stage(self.progress)
        return Stage(max(planned.progress, self._reached))

    def get_extra_state(self) -> dict[str, Any]:
        reached = 0.0 if self._scouting else self.stage.progress
        return super().get_extra_state() | {"scouts": self._scouts, "scouting": self._scouting, "reached": reached}

    def set_extra_state(self, state: dict[str, Any]) -> None:
        """However the run goes on, with more steps or another recipe, a trained field is never set back."""
        super().set_extra_state(state)
        self._scouts, self._scouting = state.get("scouts", False), state.get("scouting", False)
        self._reached = state.get("reached", self.progress)

    def get_training_callbacks(
        self, training_callback_attributes: TrainingCallbackAttributes
    ) -> list[TrainingCallback]:
        given = training_callback_attributes
        assert given.optimizers
        optimisers = given.optimizers.optimizers

        def start_afresh(step: int) -> None:
            if self._scouting and self.uncertainty and self.uncertainty.verdict:
                self._scouting = False
                self.field.load_state_dict(RadianceField(self.config.radiance, self.num_train_data).state_dict())
                for group in self.field.parameter_groups():
                    for state in optimisers[group].state.values():
                        state["exp_avg"].zero_()

        restart = TrainingCallback([TrainingCallbackLocation.BEFORE_TRAIN_ITERATION], start_afresh)
        return [*super().get_training_callbacks(given), restart]

    def get_param_groups(self) -> dict[str, list[torch.nn.Parameter]]:
        return super().get_param_groups() | self.field.parameter_groups()

    def get_outputs(self, ray_bundle: RayBundle) -> dict[str, Any]:  # type: ignore[override]
        origins, stage = ray_bundle.origins, self.stage
        directions = torch.nn.functional.normalize(ray_bundle.directions, dim=-1)
        near = self.config.radiance.near if ray_bundle.nears is None else ray_bundle.nears
        rays = Rays.between(origins, directions, near, FAR if ray_bundle.fars is None else ray_bundle.fars)
        if self.training:
            assert ray_bundle.camera_indices is not None
            return {"rendering": self.field(rays, stage, ray_bundle.camera_indices[:, 0])}
        rendering = self.field(rays, stage, self.requested_photo(ray_bundle.metadata))
        depth = rendering.depth()
        normals = self.field.normals(origins + directions * depth, stage)
        background = renderers.BACKGROUND_COLOR_OVERRIDE
        return {
            "rgb": rendering.over(BACKGROUND if background is None else background.to(origins)).clamp(0, 1),
            "accumulation": rendering.accumulation.clamp(0, 1),
            "depth": depth,
            "normals": (normals / 2 + 0.5).clamp(0, 1),
        }

    @torch.no_grad()
    def draw(self, camera: Camera, photo: int | None = None) -> tuple[Tensor, Tensor]:
        steps = torch.tensor(camera.directions(camera.lens.pixel_centres()), dtype=torch.float, device=self.device)
        lengths, centre = steps.norm(dim=-1, keepdim=True), steps.new_tensor(camera.centre)
        chunks = []
        for directions in (steps / lengths).view(-1, 3).split(self.config.eval_num_rays_per_chunk):
            rays = Rays.between(centre.expand_as(directions), directions, self.config.radiance.near)
            rendering = self.field(rays, self.stage, photo)
            chunks.append(torch.cat([rendering.over(BACKGROUND), rendering.depth()], dim=-1))
        colour, distance = torch.cat(chunks).view(*steps.shape[:2], 4).split([3, 1], dim=-1)
        return colour.clamp(0, 1), (distance / lengths)[..., 0]

    def get_loss_dict(
        self, outputs: dict[str, Any], batch: dict[str, Any], metrics_dict: Any = None
    ) -> dict[str, Tensor]:
        rendering: Rendering = outputs["rendering"]
        patches, pixels, losses = batch["patches"], batch["pixels"], {}
        trust = [patches.valid, pixels.valid]
        if self.uncertainty:
            on_patches, on_pixels = rendering.over(BACKGROUND).split([part.numel() for part in trust])
            judging = self.features, self.progress
            trust[0], losses["uncertainty_loss"] = self.uncertainty(on_patches.view_as(patches.rgb), patches, *judging)
            trust[1] = self.uncertainty.pixel_weights(on_pixels.view_as(pixels.rgb), pixels, *judging)
        photo = torch.cat([patches.rgb.view(-1, 3), pixels.rgb.view(-1, 3)])
        flat_trust = torch.cat([part.flatten() for part in trust])
        return losses | self.field.losses(rendering, self.stage, photo, flat_trust)
