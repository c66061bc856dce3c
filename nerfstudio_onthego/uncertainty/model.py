"""The uncertainty predictor, its loss, and the weights that it gives to the scene's loss.

The two share no gradient: the predictor sees the render as a constant, and the scene sees the weights as constants.
"""

import torch
from torch import Tensor, nn

from nerfstudio_onthego.capture.patches import Patches
from nerfstudio_onthego.uncertainty.config import UncertaintyConfig
from nerfstudio_onthego.uncertainty.dissimilarity import dissimilarity, ssim_factors
from nerfstudio_onthego.uncertainty.features import FEATURE_SIZE, Features
from nerfstudio_onthego.uncertainty.neighbours import MAX_NEIGHBOURS, neighbour_moments
from nerfstudio_onthego.uncertainty.review import Review

MIN_BETA = 0.1
MAX_DISSIMILARITY = 5.0
MAX_BETA = 2 * MAX_DISSIMILARITY**0.5
"""Where β settles on pixels whose dissimilarity is always at its cap."""
_GATED_GAIN = 300.0
_TYPICAL_ERROR = 0.1
_PAPER_SCENE_WEIGHT = 0.25 / MIN_BETA**2
"""What the paper's loss weighs a static pixel by, where ours takes 1."""


def annealing(progress: float) -> float:
    return progress / (0.25 + 0.75 * progress)


def relative_error(render: Tensor, photo: Tensor) -> Tensor:
    """From colours [..., 3], a bounded factor round 1. β knows only tokens; this settles close calls by the pixel."""
    return (((render - photo).square() @ render.new_full((3,), 1 / 3)).sqrt() / _TYPICAL_ERROR).clamp(0.2, 5)


class Uncertainty(nn.Module):
    threshold: Tensor
    """The β at which the gated recipe halves a pixel's weight. It is high while most of the scene fits badly."""

    def __init__(self, config: UncertaintyConfig, photos: int) -> None:
        super().__init__()
        self.config = config
        self.hidden = nn.Sequential(nn.Linear(FEATURE_SIZE, 64), nn.ReLU())
        self.head = nn.Sequential(nn.Linear(64, 1), nn.Softplus(), nn.Flatten(-2))
        self.register_buffer("threshold", torch.tensor(MAX_BETA))
        self.review = Review(photos) if config.recipe == "reviewed" else None

    @property
    def verdict(self) -> Review | None:
        """The review, once one has been held. From then on it weighs the pixels, and β only names its suspects."""
        return self.review if self.review and self.review.progress else None

    def forward(self, render: Tensor, patches: Patches, features: Features, progress: float) -> tuple[Tensor, Tensor]:
        """For a render of the patches: the scene's weight at each pixel, and the predictor's loss."""
        paper, ablation = self.config.recipe == "paper", self.config.ablation
        joint = ablation == "joint-loss"
        render = render if joint else render.detach()
        tokens, taken = features.nearest(patches.view, patches.pixels)
        hidden = self.hidden(tokens)
        beta = self.head(nn.functional.dropout(hidden, 0.25, self.training))
        # Comparing all pairs of tokens would cost as much as the rest of a step on a CPU.
        candidates = torch.randperm(len(tokens), device=tokens.device)[: None if paper else MAX_NEIGHBOURS - 1]
        mean, variance = neighbour_moments(beta, tokens, candidates[: 0 if ablation == "no-neighbours" else None])
        smooth = mean.clamp(min=MIN_BETA)[taken] + 0.001

        gain = 100 + 900 * annealing(progress) if paper else _GATED_GAIN
        evidence = (gain * self._dissimilarity(render, patches)).clamp(max=MAX_DISSIMILARITY)
        loss = 0.25 * evidence / smooth.square() + 0.125 * smooth.log() + 0.1 * variance[taken]
        with torch.set_grad_enabled(joint):
            judged = smooth if paper else self.head(hidden)[taken]
            if self.training:
                self._follow(judged.detach(), patches.valid)
            if verdict := self.verdict:
                weights = verdict.trust_at(patches.view, patches.places)
            else:
                weights = self._weights(judged, render, patches.rgb, progress)
        return weights * patches.valid, (loss * patches.valid).mean() / (_PAPER_SCENE_WEIGHT if joint else 1)

    def _dissimilarity(self, render: Tensor, patches: Patches) -> Tensor:
        if self.config.ablation == "squared-error":
            return (render - patches.rgb).square().mean(-1)
        if self.config.ablation == "ordinary-ssim":
            luminance, contrast, structure = ssim_factors(render, patches.rgb, patches.valid)
            # Scaled to reach the cap at the paper's last gain; unscaled, it would be at the cap everywhere.
            return (1 - luminance * contrast * structure) * MAX_DISSIMILARITY / 1000
        return dissimilarity(render, patches.rgb, patches.valid, hue=self.config.recipe != "paper")

    def _follow(self, beta: Tensor, valid: Tensor) -> None:
        # The lower quartile is static even where distractors cover half of the pixels.
        ordinary = torch.where(valid, beta, torch.nan).nanquantile(0.25)
        wanted = torch.where(valid.any(), (2 * ordinary).clamp(min=self.config.min_threshold), self.threshold)
        self.threshold.lerp_(wanted, 0.05)

    def _weights(self, beta: Tensor, render: Tensor, photo: Tensor, progress: float) -> Tensor:
        """1 for a pixel that is certainly static."""
        if self.config.recipe == "paper":
            return (MIN_BETA / (MIN_BETA + (1 + annealing(progress)) * (beta - MIN_BETA).clamp(min=0))).square()
        return 1 / (1 + ((beta / self.threshold) ** 3).square() * relative_error(render, photo))

    @torch.no_grad()
    def pixel_weights(self, render: Tensor, pixels: Patches, features: Features, progress: float) -> Tensor:
        """The scene's weights for pixels that have no patch round them, and so cannot teach the predictor."""
        if verdict := self.verdict:
            return verdict.trust_at(pixels.view, pixels.places) * pixels.valid
        tokens, taken = features.nearest(pixels.view, pixels.pixels)
        return self._weights(self.head(self.hidden(tokens))[taken], render, pixels.rgb, progress) * pixels.valid

    @torch.no_grad()
    def beta_map(self, grid: Tensor, height: int, width: int) -> Tensor:
        """β [height, width] from a view's token grid [rows, columns, 384]."""
        coarse = self.head(self.hidden(grid))[None, None]
        return nn.functional.interpolate(coarse, (height, width), mode="bilinear")[0, 0]

    @torch.no_grad()
    def weight_map(self, features: Features, view: int, render: Tensor, photo: Tensor, progress: float) -> Tensor:
        """The scene's weights [height, width] over a whole view, for models that train on whole views."""
        if verdict := self.verdict:
            return verdict.trust_map(view, photo.shape[:2])
        return self._weights(self.beta_map(features.grid(view), *photo.shape[:2]), render, photo, progress)
