"""What a rig reader returns, and how large it may be."""

from dataclasses import dataclass
from pathlib import Path

from nerfstudio_onthego.core.errors import InputError
from u4d_method.rig.placements import Placements

MIN_CAMERAS = 3
"""Fewer silhouettes do not bound a shape: the least for a rig, and for an instance to get a mesh."""
MAX_CAMERAS = 512
MAX_FRAMES = 100_000
MAX_PIXELS = 100_000_000

Source = Path | tuple[Path, ...]
"""A video, or one image a frame."""


@dataclass(frozen=True, kw_only=True, eq=False)
class Feed:
    """One camera's recording."""

    name: str
    source: Source
    cameras: Placements
    """One a frame."""
    upright: bool = True
    """Whether the calibration is of the pictures turned as their EXIF or rotation flag says, or as they are stored."""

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
    has_any_scale: bool = False
    """Whether the format comes from photos alone, so that its unit need not be a usual one."""
    notices: tuple[str, ...] = ()
    """What the reader had to put right, for the user to know."""

    @property
    def frames(self) -> int:
        return len(self.feeds[0].cameras)


def check_size(path: Path, *, cameras: int = 0, frames: int = 0, pixels: int = 0) -> None:
    for count, limit, what, remedy in (
        (cameras, MAX_CAMERAS, "cameras", "Keep fewer."),
        (frames, MAX_FRAMES, "frames", "Split the take."),
        (pixels, MAX_PIXELS, "pixels a picture", "Use a smaller copy."),
    ):
        if count > limit:
            raise InputError(f"{path} has {count:,} {what}, past the limit of {limit:,}. {remedy}")
