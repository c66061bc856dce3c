"""The radiance field: samples from the proposal, the hash grid at each, and shading once a ray."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from nerfstudio_onthego.field.config import FieldConfig
from nerfstudio_onthego.field.layout import GridLayout
from nerfstudio_onthego.field.network import HashGridNetwork
from nerfstudio_onthego.field.proposal import ProposalGrid, Samples, interlevel_loss
from nerfstudio_onthego.field.space import FAR, Rays, contract
from nerfstudio_onthego.field.volume import MAX_LOG_DENSITY, distortion_loss, median_distance, termination_weights

BACKGROUND = 0.5
APPEARANCE_SIZE = 4
_SHADING_FEATURES = 4


@dataclass(frozen=True, kw_only=True)
class Rendering:
    rgb: Tensor
    """[rays, 3], to be laid over a background by `accumulation`."""
    accumulation: Tensor
    """[rays, 1]."""
    specular: Tensor
    weights: Tensor
    distances: Tensor
    """[rays, samples] each."""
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
        self.network = HashGridNetwork(layout, hidden=config.hidden, outputs=1 + 3 + _SHADING_FEATURES)
        self.shading = nn.Sequential(nn.Linear(3 + _SHADING_FEATURES + 3, 32), nn.ReLU(), nn.Linear(32, 3))
        self.appearance = nn.Parameter(torch.zeros(photos, APPEARANCE_SIZE))

    def parameter_groups(self) -> dict[str, list[nn.Parameter]]:
        network = self.network
        return {
            "table": [network.table],
            "networks": [network.w1, network.b1, network.w2, *self.shading.parameters()],
            "proposal": [self.proposal.log_density],
            "appearance": [self.appearance],
        }

    def _detail(self, progress: float) -> float:
        config = self.config
        return config.first_levels + (config.levels - config.first_levels) * progress / config.detail_until

    def forward(self, rays: Rays, *, progress: float = 1.0, photos: Tensor | None = None) -> Rendering:
        """`photos` [rays] picks appearance codes; without it the scene has the photos' mean appearance."""
        config = self.config
        count = config.samples if self.training else config.eval_samples
        samples = self.proposal(rays, bins=config.bins, count=count, exploration=config.exploration)
        distances = rays.distances(samples.positions)
        raw = self.network(contract(rays.points(distances)).view(-1, 3), self._detail(progress))
        raw = raw.view(*distances.shape, -1)
        if raw.requires_grad:
            damping = (distances[..., None] / config.damp).square().clamp(max=1)
            raw.register_hook(lambda grad: grad * damping)
        density, values = raw.split([1, 3 + _SHADING_FEATURES], dim=-1)
        density = density[..., 0].clamp(max=MAX_LOG_DENSITY).exp()
        weights = termination_weights(density * samples.widths * (rays.stop - rays.start))
        accumulation = weights.sum(-1, keepdim=True)
        blended = (weights[..., None] * values.contiguous().sigmoid()).sum(1)
        specular = accumulation.detach() * 0.1 * self.shading(torch.cat([blended, rays.directions], dim=-1))
        rgb = blended[:, :3] * 1.02 - 0.01 + specular
        if photos is not None:
            code = (self.appearance - self.appearance.mean(0))[photos]
            rgb = rgb * code[:, :3].exp() + code[:, 3:] * 0.1
        return Rendering(
            rgb=rgb, accumulation=accumulation, specular=specular, weights=weights, distances=distances, samples=samples
        )

    def regularisers(self, rendering: Rendering) -> dict[str, Tensor]:
        weights, samples = rendering.weights, rendering.samples
        return {
            "interlevel_loss": interlevel_loss(weights, samples).mean(),
            "distortion_loss": self.config.distortion
            * distortion_loss(weights, samples.positions, samples.widths).mean(),
            "specular_loss": self.config.specular * rendering.specular.square().mean(),
        }

    def losses(self, rendering: Rendering, photo: Tensor, trust: Tensor) -> dict[str, Tensor]:
        """Against colours [rays, 3], each counting by its `trust` [rays]."""
        error = (rendering.over(torch.rand_like(photo)) - photo).square().mean(-1)
        return {"rgb_loss": (trust * error).mean()} | self.regularisers(rendering)

    def normals(self, points: Tensor, *, progress: float = 1.0) -> Tensor:
        """[points, 3] unit vectors down the slope of the log density, by differences over a tetrahedron."""
        corners = points.new_tensor([[1, 1, 1], [1, -1, -1], [-1, 1, -1], [-1, -1, 1]])
        reach = 8 / self.config.finest * points.abs().amax(-1).clamp(min=1)
        probes = contract(points[:, None] + reach[:, None, None] * corners)
        log_density = self.network(probes.view(-1, 3), self._detail(progress))[:, 0].view(-1, 4)
        return nn.functional.normalize(-log_density @ corners, dim=-1)
