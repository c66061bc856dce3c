"""`ns-train onthego`."""

from dataclasses import dataclass

from nerfstudio.plugins.types import MethodSpecification

from nerfstudio_onthego.field.schedule import SCOUTING
from nerfstudio_onthego.plugin.capture_run import CaptureRunConfig
from nerfstudio_onthego.plugin.datamanager import CaptureDataManagerConfig
from nerfstudio_onthego.plugin.field_model import FieldModelConfig
from nerfstudio_onthego.plugin.optimizers import adam_group
from nerfstudio_onthego.plugin.pipeline import PipelineConfig


@dataclass
class FieldRunConfig(CaptureRunConfig):
    @property
    def _scouting(self) -> float:
        model = self.pipeline.model
        assert isinstance(model, FieldModelConfig)
        return SCOUTING if model.use_uncertainty and model.uncertainty.recipe == "reviewed" else 0.0

    def default_rays(self, device: str) -> int:
        return 2048 if device == "cpu" else 16384

    def default_steps(self, device: str, photos: int, pixels: int) -> int:
        passes, fewest, most = (1.5, 2500, 5000) if device == "cpu" else (10, 3000, 30000)
        steps = min(max(round(passes * pixels / self.default_rays(device)), fewest), most)
        return round(steps / (1 - self._scouting))

    def fit_model(self, device: str, focal_length: float) -> None:
        assert isinstance(self.pipeline.model, FieldModelConfig)
        radiance = self.pipeline.model.radiance
        # Contracted space is four units wide, and at the subject a pixel covers 1 / focal length of a unit.
        radiance.finest = radiance.finest or min(max(round(4 * focal_length), 128), 8192)
        radiance.log2_rows = radiance.log2_rows or (17 if device == "cpu" else 20)
        radiance.check()
        for group in self.optimizers.values():
            group["scheduler"].prelude = self._scouting


onthego = MethodSpecification(
    config=FieldRunConfig(
        method_name="onthego",
        pipeline=PipelineConfig(datamanager=CaptureDataManagerConfig(), model=FieldModelConfig()),
        optimizers={
            # Without decay, Adam drives both grids to extremes from which no gradient brings them back.
            "table": adam_group(0.05, weight_decay=0.02, hold=0.5),
            "networks": adam_group(0.01, hold=0.5),
            "proposal": adam_group(0.05, weight_decay=0.03, hold=0.5),
            "appearance": adam_group(0.002, hold=0.5),
            "uncertainty": adam_group(0.002, hold=0.5),
        },
    ),
    description="NeRF On-the-go: a radiance field of the static scene, from photos with passing distractors.",
)
