"""Choosing the few places on each ray where the field is worth evaluating."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from nerfstudio_onthego.field.space import Rays, contract
from nerfstudio_onthego.field.volume import MAX_LOG_DENSITY, termination_weights


@dataclass(frozen=True, kw_only=True)
class Samples:
    """[rays, samples] each. Positions and widths are shares of the ray's arc."""

    positions: Tensor
    widths: Tensor
    """The stretch that a sample stands for: one over the density of samples there."""
    chances: Tensor
    """The probability that the proposal gave to the sample's bin. Only this carries a gradient."""


class ProposalGrid(nn.Module):
    """A dense grid of log densities in contracted space that learns where the field's rays end."""

    def __init__(self, side: int) -> None:
        super().__init__()
        self.log_density = nn.Parameter(torch.full((side, side, side), -1.0))

    def weights(self, rays: Rays, bins: int, jitter: Tensor, *, twin: bool = False) -> Tensor:
        """[rays, bins]: the chance of ending in each equal stretch of arc, probed at `jitter` within it."""
        if jitter.is_cpu and not twin:
            from nerfstudio_onthego.field.proposal_kernels import March

            packed = torch.cat([rays.origins, rays.directions, rays.knee, rays.start, rays.stop, jitter], dim=-1)
            return March.apply(self.log_density, packed, bins)
        points = contract(rays.points(rays.distances((torch.arange(bins, device=jitter.device) + jitter) / bins)))
        found = nn.functional.grid_sample(self.log_density[None, None], 2 * points[None, None] - 1, align_corners=True)
        return termination_weights(found[0, 0, 0].clamp(max=MAX_LOG_DENSITY).exp() * (rays.stop - rays.start) / bins)

    def forward(self, rays: Rays, *, bins: int, count: int, exploration: float) -> Samples:
        """Stratified samples; the share `exploration` of them, and any that the proposal lets escape, go anywhere."""
        shape, device = (2, *rays.start.shape), rays.start.device
        probe_jitter, jitter = (
            torch.rand(shape, device=device) if self.training else torch.full(shape, 0.5, device=device)
        )
        weights = self.weights(rays, bins, probe_jitter)
        with torch.no_grad():
            spare = (1 - weights.sum(-1, keepdim=True)).clamp(min=0) + exploration
            # Without samples on both sides of it, a surface could only creep towards the cameras.
            wide = nn.functional.pad(weights, (1, 1))
            padded = 0.15 * wide[:, 2:] + 0.6 * weights + 0.25 * wide[:, :-2] + spare / bins
            total = padded.cumsum(-1)
            targets = (torch.arange(count, device=device) + jitter) / count * total[:, -1:]
            chosen = torch.searchsorted(total, targets).clamp(max=bins - 1)
            mass = padded.gather(-1, chosen)
            positions = (chosen + 1 - ((total.gather(-1, chosen) - targets) / mass).clamp(0, 1)) / bins
            # Capped at the spacing of even samples: a stray one must not stand for half the ray.
            widths = (total[:, -1:] / (mass * bins)).clamp(max=1) / count
        return Samples(positions=positions, widths=widths, chances=weights.gather(-1, chosen))


def interlevel_loss(weights: Tensor, samples: Samples) -> Tensor:
    """[rays]: the proposal's cross-entropy against where the field ended the rays. It trains the proposal alone."""
    return -(weights.detach() * (samples.chances + 1e-4).log()).sum(-1)
