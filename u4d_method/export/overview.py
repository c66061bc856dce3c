"""The frames and the space that stand for a whole take. nerfstudio's entry points import this, so it stays light."""

from typing import Any

import numpy as np

MEASURED_FRAMES = 6
MARGIN = 0.35
"""Metres that the surface may lie beyond the joints."""


def sample_frames(frames: int, most: int) -> list[int]:
    return np.linspace(0, frames - 1, min(frames, most)).round().astype(int).tolist()


def busiest_frame(scene: dict[str, Any]) -> int:
    """The first with the most instances."""
    return int(np.bincount([frame for one in scene["instances"] for frame in one["frames"]], minlength=1).argmax())
