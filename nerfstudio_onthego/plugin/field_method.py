"""`ns-train onthego`."""

from dataclasses import dataclass

from nerfstudio.plugins.types import MethodSpecification

from nerfstudio_onthego.plugin.capture_run import CaptureRunConfig
from nerfstudio_onthego.plugin.datamanager import CaptureDataManagerConfig
from nerfstudio_onthego.plugin.field_model import FieldModelConfig
from nerfstudio_onthego.plugin.optimizers import adam_group
from nerfstudio_onthego.plugin.pipeline import PipelineConfig


@dataclass
class FieldRunConfig(CaptureRunConfig):
    def default_rays(self, device: str) -> int:
        return 4096 if device == "cpu" else 16384

    def default_steps(self, device: str, photos: int, pixels: int) -> int:
        passes, fewest, most = (3, 1000, 4000) if device == "cpu" else (10, 3000, 30000)
        return min(max(round(passes * pixels / self.default_rays(device)), fewest), most)


onthego = MethodSpecification(
    config=FieldRunConfig(
        method_name="onthego",
        pipeline=PipelineConfig(datamanager=CaptureDataManagerConfig(), model=FieldModelConfig()),
        optimizers={
            "table": adam_group(1e-2),
            "networks": adam_group(1e-2),
            "proposal": adam_group(0.1),
            "appearance": adam_group(2e-3),
            "uncertainty": adam_group(1e-3),
        },
    ),
    description="NeRF On-the-go: a radiance field of the static scene, from photos with passing distractors.",
)
