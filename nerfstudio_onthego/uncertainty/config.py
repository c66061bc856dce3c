"""The uncertainty's settings. This class's path is part of a run's stored format."""

from dataclasses import dataclass
from typing import Literal


@dataclass(kw_only=True)
class UncertaintyConfig:
    recipe: Literal["gated", "paper"] = "gated"
    """`paper` weighs pixels by 1/β² as published, which suits very long runs. `gated` leaves pixels of ordinary β
    at full weight, so that detail which is merely hard keeps training."""
    min_threshold: float = 1.0
    """However well the rest fits, a β below this leaves a pixel most of its weight."""
