"""Adding Gaussians where the photos ask for detail, and removing those that no photo needs.

Distractors cannot drive it. The evidence is the gradient of the weighted loss, to which a pixel that is taken for a
distractor adds nothing. A view's vote is the square root of its pull, so many views outvote one loud one. And growth
follows a budget, not a threshold, so no amount of error makes more Gaussians.
"""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

from nerfstudio_onthego.splats.gaussians import Gaussians, rotations

ROUNDS = 50
"""A run has this many rounds of equal length, however many steps it has."""
_FIRST_ROUND, _FULL_ROUND, _LAST_ROUND = 5, 30, 42
"""Growth waits for the uncertainty, reaches the cap, and then only replaces what is pruned."""
_MAX_GROWTH = 0.3
_FADE = 0.002
"""The opacity that a Gaussian loses in a round, times the square root of how often it was seen.

It clears floaters. Those that the photos need win it back, but would not win back twice as much.
"""
_FULL_FADE_STEPS = 40
"""Shorter rounds leave less time to win it back."""
_MIN_OPACITY = 0.02
_OFFSET, _SHRINK_LONG, _SHRINK_SHORT, _THINNING = 0.6, 0.6, 0.9, 0.7


def round_ending_at(step: int, steps: int) -> int | None:
    """The round, counted from 1, whose last step this is."""
    finished = (step + 1) * ROUNDS // steps
    return finished if finished > step * ROUNDS // steps else None


class Densifier(nn.Module):
    """Its buffers hold the round's evidence, so a checkpoint resumes in the middle of one."""

    votes: Tensor
    sightings: Tensor

    def __init__(self, cap: int) -> None:
        super().__init__()
        self.cap = cap
        self.register_buffer("votes", torch.zeros(0))
        self.register_buffer("sightings", torch.zeros(0))

    def reset(self, count: int) -> None:
        self.votes, self.sightings = self.votes.new_zeros(count), self.votes.new_zeros(count)

    def observe(self, pull: Tensor, focal: float) -> None:
        """Take in one view's pull [n, 2]. Its focal length makes views of any resolution comparable."""
        vote = (focal * (pull[:, 0] + pull[:, 1])).sqrt()
        self.votes += vote
        self.sightings += vote > 0

    @torch.no_grad()
    def refine(self, gaussians: Gaussians, finished_round: int) -> tuple[Gaussians, Tensor] | None:
        """The next round's Gaussians, and the row that each comes from. None if they stay as they are."""
        chances = self.sightings.sqrt()
        demand = self.votes / chances.clamp(min=1)
        fade = _FADE * chances * (self.sightings.max() / _FULL_FADE_STEPS).clamp(max=1).sqrt()
        self.reset(len(demand))
        opacities = gaussians.opacities.sigmoid() - fade[:, None]
        kept = opacities[:, 0] > _MIN_OPACITY
        if not _FIRST_ROUND <= finished_round <= _LAST_ROUND or not kept.any():
            return None
        count, demand = int(kept.sum()), demand * kept
        room = (self.cap - count) // max(1, _FULL_ROUND - finished_round)
        parents = demand.topk(max(0, min(room, int(_MAX_GROWTH * count), int(demand.count_nonzero())))).indices
        kept[parents] = False
        faded = gaussians._replace(opacities=opacities.logit(1e-4))
        refined = Gaussians(*map(torch.cat, zip(faded.select(kept), *split(faded.select(parents)), strict=True)))
        self.reset(len(refined.means))
        return refined, torch.cat([kept.nonzero()[:, 0], parents, parents])


def split(parents: Gaussians) -> tuple[Gaussians, Gaussians]:
    """Two shorter, fainter halves side by side along each one's longest axis."""
    longest = nn.functional.one_hot(parents.scales.argmax(1), 3).bool()
    offsets = _OFFSET * (rotations(parents.quats) @ (longest * parents.scales.exp())[..., None])[..., 0]
    half = parents._replace(
        scales=parents.scales + torch.where(longest, _SHRINK_LONG, _SHRINK_SHORT).log(),
        opacities=(_THINNING * parents.opacities.sigmoid()).logit(),
    )
    return half._replace(means=parents.means + offsets), half._replace(means=parents.means - offsets)


def replace_parameters(
    parameters: nn.ParameterDict, optimisers: Mapping[str, torch.optim.Optimizer], gaussians: Gaussians, rows: Tensor
) -> None:
    """Have each field's optimiser train `gaussians`, with the moments of the `rows` that they come from.

    Resizing in place will not do: autograd remembers a parameter's shape for as long as the last loss lives.
    """
    for name, values in gaussians._asdict().items():
        optimiser = optimisers[name]
        state = optimiser.state.pop(parameters[name], {})
        parameters[name] = nn.Parameter(values)
        optimiser.param_groups[0]["params"] = [parameters[name]]
        optimiser.state[parameters[name]] = {key: item[rows] if item.ndim else item for key, item in state.items()}
