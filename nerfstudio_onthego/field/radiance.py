"""The radiance field: samples from the proposal, the hash grid at each, and shading once a ray."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from nerfstudio_onthego.field.config import FieldConfig
from nerfstudio_onthego.field.layout import GridLayout
from nerfstudio_onthego.field.network import HashGridNetwork
from nerfstudio_onthego.field.proposal import ProposalGrid, Samples, interlevel_loss
from nerfstudio_onthego.field.schedule import Stage
from nerfstudio_onthego.field.space import FAR, Rays, contract
from nerfstudio_onthego.field.volume import MAX_LOG_DENSITY, distortion_loss, median_distance, termination_weights

BACKGROUND = 0.5
APPEARANCE_SIZE = 4
_VALUES = 3 + 4  # A sample's diffuse colour, and features for the shading.
_INITIAL_LOG_DENSITY = -1.2
_CLEAR_RANGE = 0.6


@dataclass(frozen=True, kw_only=True)
class Rendering:
    rgb: Tensor
    """[rays, 3], to be laid over a background."""
    specular: Tensor
    """[rays, 3]: the part of `rgb` that depends on the direction."""
    accumulation: Tensor
    """[rays, 1]."""
    weights: Tensor
    distances: Tensor
    ranges: Tensor
    """[rays, samples] each. A range is a distance over the camera's distance from the subject."""
    samples: Samples

    def over(self, background: Tensor | float) -> Tensor:
        return self.rgb + (1 - self.accumulation) * background

    def depth(self) -> Tensor:
        """[rays, 1] along the ray; far where it meets nothing."""
        return torch.where(self.accumulation > 0.5, median_distance(self.weights, self.distances), FAR)


class RadianceField(nn.Module):
    def __init__(self, config: FieldConfig, photos: int) -> None:
        super().__init__()
        self.config = config
        layout = GridLayout(
            levels=config.levels, coarsest=config.coarsest, finest=config.finest, log2_rows=config.log2_rows
        )
        self.proposal = ProposalGrid(config.proposal_side)
        self.network = HashGridNetwork(layout, hidden=config.hidden, outputs=1 + _VALUES)
        self.shading = nn.Sequential(nn.Linear(_VALUES + 3, 32), nn.ReLU(), nn.Linear(32, 3))
        self.appearance = nn.Parameter(torch.zeros(photos, APPEARANCE_SIZE))

    def parameter_groups(self) -> dict[str, list[nn.Parameter]]:
        network = self.network
        return {
            "table": [network.table],
            "networks": [network.w1, network.b1, network.w2, *self.shading.parameters()],
            "proposal": [self.proposal.log_density],
            "appearance": [self.appearance],
        }

    def forward(self, rays: Rays, stage: Stage, photos: Tensor | int | None = None) -> Rendering:
        """`photos`, one or [rays], picks appearance codes; without it the scene has the photos' mean appearance."""
        count = self.config.samples * (1 if self.training else 2)
        samples = self.proposal(rays, bins=self.config.bins, count=count, exploration=stage.exploration)
        distances = rays.distances(samples.positions)
        ranges = distances / rays.origins.norm(dim=-1, keepdim=True).clamp(min=0.3)
        raw = self._query(rays.points(distances), stage)
        log_density, values = raw.split([1, _VALUES], dim=-1)
        density = (log_density[..., 0] + _INITIAL_LOG_DENSITY).clamp(max=MAX_LOG_DENSITY).exp()
        if stage.thin_range:
            density = density * (ranges / stage.thin_range).clamp(max=1) ** 3
        weights = termination_weights(density * samples.widths * (rays.stop - rays.start))
        accumulation = weights.sum(-1, keepdim=True)

        # Stretched a little, so that black and white need no infinite input.
        blended = (weights[..., None] * values.contiguous().sigmoid()).sum(1) * 1.02 - 0.01 * accumulation
        specular = 0.1 * accumulation.detach() * self.shading(torch.cat([blended, rays.directions], dim=-1))
        rgb = blended[:, :3] + specular
        if photos is not None:
            code = (self.appearance - self.appearance.mean(0))[photos]
            rgb = rgb * code[..., :3].exp() + 0.1 * code[..., 3:]
        return Rendering(
            rgb=rgb,
            specular=specular,
            accumulation=accumulation,
            weights=weights,
            distances=distances,
            ranges=ranges,
            samples=samples,
        )

    def _query(self, points: Tensor, stage: Stage) -> Tensor:
        return self.network(contract(points).flatten(0, 1), stage.detail * self.config.levels).unflatten(
            0, points.shape[:2]
        )

    def losses(self, rendering: Rendering, stage: Stage, photo: Tensor, trust: Tensor) -> dict[str, Tensor]:
        """Against colours [rays, 3], each counting by its `trust` [rays]."""
        weights, samples = rendering.weights, rendering.samples
        background = BACKGROUND + stage.background_noise * (torch.rand_like(photo) - 0.5)
        distortion = distortion_loss(weights, samples.positions, samples.widths)
        intrusion = (weights * (1 - rendering.ranges / _CLEAR_RANGE).clamp(min=0)).sum(-1)
        return {
            "rgb_loss": (trust[:, None] * (rendering.over(background) - photo).square()).mean(),
            "interlevel_loss": interlevel_loss(weights, samples).mean(),
            "distortion_loss": self.config.distortion * stage.progress * distortion.mean(),
            "clearance_loss": self.config.clearance * intrusion.mean(),
            "specular_loss": 0.001 * rendering.specular.square().mean(),
        }

    def normals(self, points: Tensor, stage: Stage) -> Tensor:
        """[points, 3] unit vectors down the slope of the log density, by differences over a tetrahedron."""
        corners = points.new_tensor([[1, 1, 1], [1, -1, -1], [-1, 1, -1], [-1, -1, 1]])
        reach = 16 / self.config.finest * points.abs().amax(-1).clamp(min=1)
        log_density = self._query(points[:, None] + reach[:, None, None] * corners, stage)[..., 0]
        return nn.functional.normalize(-log_density @ corners, dim=-1)
