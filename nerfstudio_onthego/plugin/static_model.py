"""What every model of a static scene shares: the uncertainty, the run's progress and evaluation."""

from dataclasses import dataclass, field
from typing import Any, ClassVar

import torch
from nerfstudio.engine.callbacks import TrainingCallback, TrainingCallbackAttributes, TrainingCallbackLocation
from nerfstudio.models.base_model import Model, ModelConfig
from nerfstudio.utils.colormaps import apply_depth_colormap
from torch import Tensor

from nerfstudio_onthego.core.cameras import Camera
from nerfstudio_onthego.core.errors import InputError, exit_on_input_error
from nerfstudio_onthego.plugin.datamanager import CaptureDataManager, Hidden
from nerfstudio_onthego.plugin.metrics import image_metrics
from nerfstudio_onthego.plugin.photo_panel import PhotoPanel, photo_logger
from nerfstudio_onthego.uncertainty.agenda import Agenda
from nerfstudio_onthego.uncertainty.config import UncertaintyConfig
from nerfstudio_onthego.uncertainty.features import Features
from nerfstudio_onthego.uncertainty.model import Uncertainty


@dataclass
class StaticModelConfig(ModelConfig):
    use_uncertainty: bool = True
    """False trains the same model on the same schedule, with no distractor handling and no steps spent on it."""
    uncertainty: UncertaintyConfig = field(default_factory=UncertaintyConfig)
    """How distractors are found."""

    enable_collider: Hidden[bool] = False
    collider_params: Hidden[dict[str, float] | None] = None
    loss_coefficients: Hidden[dict[str, float]] = field(default_factory=dict)
    prompt: Hidden[str | None] = None


class StaticModel(Model):
    """`get_outputs_for_camera` is to give training photo i's appearance where the camera's `cam_idx` is i."""

    config: StaticModelConfig
    features: Features
    """Set when training starts with uncertainty on."""
    agenda: ClassVar[Agenda]

    def populate_modules(self) -> None:
        self.uncertainty = (
            Uncertainty(self.config.uncertainty, self.num_train_data) if self.config.use_uncertainty else None
        )
        self.photo_panel = PhotoPanel()
        self.progress = 1.0
        """The share of training done."""
        self._in_training_run = False

    def draw(self, camera: Camera, photo: int | None = None) -> tuple[Tensor, Tensor]:
        """Colours [height, width, 3] and depths along the axis [height, width], with a training photo's appearance."""
        raise NotImplementedError

    def get_extra_state(self) -> dict[str, Any]:
        return {"progress": self.progress}

    def set_extra_state(self, state: dict[str, Any]) -> None:
        self.progress = state["progress"]

    def get_param_groups(self) -> dict[str, list[torch.nn.Parameter]]:
        return {"uncertainty": list(self.uncertainty.parameters())} if self.uncertainty else {}

    def get_training_callbacks(
        self, training_callback_attributes: TrainingCallbackAttributes
    ) -> list[TrainingCallback]:
        pipeline, trainer = training_callback_attributes.pipeline, training_callback_attributes.trainer
        assert pipeline and trainer and isinstance(pipeline.datamanager, CaptureDataManager)
        views = pipeline.datamanager.views
        if views and self.uncertainty:  # Reads the photos either way, before the clock starts.
            self.features = pipeline.datamanager.features
        self._in_training_run, total = True, trainer.config.max_num_iterations

        def advance(step: int) -> None:
            self.progress = (step + 1) / total
            if (
                self.uncertainty
                and self.uncertainty.review
                and self.agenda.is_due(self.uncertainty.review, step, total)
            ):
                self.eval()
                self.agenda.review(self.uncertainty, views, self.features, self.draw, self.progress)
                self.train()

        return [TrainingCallback([TrainingCallbackLocation.BEFORE_TRAIN_ITERATION], advance), photo_logger(trainer)]

    @exit_on_input_error()
    def requested_photo(self, metadata: dict[str, Any] | None) -> int | None:
        """The training photo whose appearance a camera or its rays ask for."""
        photo = (metadata or {}).get("cam_idx")
        if photo is not None and not 0 <= photo < self.num_train_data:
            raise InputError(f"There is no training photo {photo}. Use a --camera-idx below {self.num_train_data}.")
        return photo

    def get_rgba_image(self, outputs: dict[str, Tensor], output_name: str = "rgb") -> Tensor:
        return torch.cat([outputs[output_name], outputs["accumulation"]], dim=-1)

    def get_image_metrics_and_images(
        self, outputs: dict[str, Tensor], batch: dict[str, Tensor]
    ) -> tuple[dict[str, float], dict[str, Tensor]]:
        render = outputs["rgb"]
        photo, valid = batch["image"].to(render.device), batch["mask"][..., 0].to(render.device)
        far = float(outputs["depth"].flatten()[::7].quantile(0.9))
        depth = apply_depth_colormap(outputs["depth"], outputs["accumulation"], far_plane=far)
        metrics = image_metrics(render, photo, valid, perceptual=not self._in_training_run)
        return metrics, {"img": torch.cat([photo, render], dim=1), "depth": depth}
