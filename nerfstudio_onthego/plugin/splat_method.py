"""`ns-train onthego-splat`."""

from dataclasses import dataclass

from nerfstudio.plugins.types import MethodSpecification

from nerfstudio_onthego.core.errors import InputError
from nerfstudio_onthego.plugin.capture_run import CaptureRunConfig
from nerfstudio_onthego.plugin.optimizers import adam_group
from nerfstudio_onthego.plugin.pipeline import PipelineConfig
from nerfstudio_onthego.plugin.splat_datamanager import SplatDataManagerConfig
from nerfstudio_onthego.plugin.splat_model import SplatModelConfig

MIN_GAUSSIANS = 100


@dataclass
class SplatRunConfig(CaptureRunConfig):
    def default_rays(self, device: str) -> int:
        return 2048 if device == "cpu" else 8192

    def default_steps(self, device: str, photos: int, pixels: int) -> int:
        return min(max(500 + 30 * photos, 1200), 6000) if device == "cpu" else min(7000 + 80 * photos, 30_000)

    def fit_model(self, device: str, focal_length: float) -> None:
        model = self.pipeline.model
        assert isinstance(model, SplatModelConfig)
        per_step, most = (25, 200_000) if device == "cpu" else (50, 2_000_000)
        model.max_gaussians = model.max_gaussians or min(max(per_step * self.max_num_iterations, 20_000), most)
        if model.max_gaussians < MIN_GAUSSIANS:
            raise InputError(f"A max-gaussians of {model.max_gaussians} shows nothing. Use {MIN_GAUSSIANS} or more.")
        if model.uncertainty.ablation == "joint-loss":
            raise InputError("The splats' loss passes no gradient to β. Study the joint loss with ns-train onthego.")


onthego_splat = MethodSpecification(
    config=SplatRunConfig(
        method_name="onthego-splat",
        pipeline=PipelineConfig(datamanager=SplatDataManagerConfig(), model=SplatModelConfig()),
        optimizers={
            "means": adam_group(2e-3, final_share=0.05),
            "scales": adam_group(2e-2, final_share=0.3),
            "quats": adam_group(1e-2, final_share=0.3),
            "opacities": adam_group(5e-2, final_share=0.3),
            "features_dc": adam_group(2e-2, final_share=0.3),
            "features_rest": adam_group(3e-3, final_share=0.3),
            "exposure": adam_group(3e-3, final_share=0.3),
            "uncertainty": adam_group(2e-3),
        },
    ),
    description="On-the-go splats: Gaussians of the static scene, from photos with passing distractors.",
)
