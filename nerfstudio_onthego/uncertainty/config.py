"""The uncertainty's settings. This class's path is part of a run's stored format."""

from dataclasses import dataclass
from typing import Literal

Ablation = Literal["none", "squared-error", "ordinary-ssim", "joint-loss", "no-neighbours"]


@dataclass(kw_only=True)
class UncertaintyConfig:
    recipe: Literal["reviewed", "gated", "paper"] = "reviewed"
    """`paper` weighs pixels by 1/β² as published, which suits very long runs. `gated` leaves pixels of ordinary β
    at full weight. `reviewed` starts so, then trains by masks that the other photos have confirmed."""
    min_threshold: float = 1.0
    """However well the rest fits, a β below this leaves a pixel most of its weight."""
    ablation: Ablation = "none"
    """One of the paper's ablations, for study: each takes a part of the method away."""
