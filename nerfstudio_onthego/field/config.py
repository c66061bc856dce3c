"""The field's settings. This class's path is part of a run's stored format."""

from dataclasses import dataclass

from nerfstudio_onthego.core.errors import InputError


@dataclass(kw_only=True)
class FieldConfig:
    levels: int = 8
    """Levels of the hash grid, with four features each."""
    coarsest: int = 16
    """Cells along one side of contracted space at the first level."""
    finest: int = 0
    """The same at the last level. 0 suits it to the photos' focal length."""
    log2_rows: int = 0
    """The most rows a level has, as a power of two. 0 suits it to the device."""
    hidden: int = 32
    """Width of the MLP after the grid."""
    proposal_side: int = 96
    """Voxels along one side of the proposal grid."""
    bins: int = 64
    """Probes of the proposal grid a ray."""
    samples: int = 12
    """Evaluations of the field a ray in training. Rendering takes twice as many."""
    near: float = 0.05
    """The closest that anything comes to a camera, with the subject about one unit away."""
    distortion: float = 0.002
    """Weight of the loss that draws each ray's colour from one place."""
    clearance: float = 0.003
    """Weight of the loss that keeps the space just before the cameras empty."""

    def check(self) -> None:
        """The kernels check no bounds, so sizes must be sound before they run."""
        least = {"levels": 2, "coarsest": 2, "finest": self.coarsest, "log2_rows": 3, "hidden": 1}
        least |= {"proposal_side": 2, "bins": 2, "samples": 2, "near": 0, "distortion": 0, "clearance": 0}
        for name, bound in least.items():
            if not getattr(self, name) >= bound:
                raise InputError(f"--pipeline.model.radiance.{name.replace('_', '-')} must be at least {bound}.")
