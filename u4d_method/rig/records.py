"""What a rig reader returns."""

from dataclasses import dataclass
from pathlib import Path

from nerfstudio_onthego.core.cameras import Camera

MIN_CAMERAS = 3
"""Fewer silhouettes do not bound a shape: the least for a rig, and for an instance to get a mesh."""


@dataclass(frozen=True, kw_only=True, eq=False)
class Feed:
    """One camera's recording."""

    name: str
    source: Path | tuple[Path, ...]
    """A video, or one image a frame."""
    cameras: tuple[Camera, ...]
    """One a frame."""

    @property
    def files(self) -> tuple[Path, ...]:
        return (self.source,) if isinstance(self.source, Path) else self.source


@dataclass(frozen=True, kw_only=True, eq=False)
class Rig:
    """Synchronised feeds of equal length, in the calibration's own unit."""

    root: Path
    feeds: tuple[Feed, ...]
    frame_rate: float
    metres_per_unit: float | None
    """None where the format states no unit."""
    notices: tuple[str, ...] = ()
    """What the reader had to put right, for the user to know."""

    @property
    def frames(self) -> int:
        return len(self.feeds[0].cameras)
