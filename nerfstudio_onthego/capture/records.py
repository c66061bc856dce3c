"""What readers hand to the methods."""

from dataclasses import dataclass
from pathlib import Path

from nerfstudio_onthego.core.cameras import Camera


@dataclass(frozen=True, kw_only=True, eq=False)
class Photo:
    name: str
    """Unique in its capture: the file's stem, with folders in front only where stems repeat."""
    path: Path
    camera: Camera
    """Its lens has the size at which the photo is to be read."""
    mask_path: Path | None = None
    """The user's mask: black where pixels are to be ignored."""


@dataclass(frozen=True, kw_only=True, eq=False)
class Capture:
    train: tuple[Photo, ...]
    test: tuple[Photo, ...]
    """Empty where the input names no split."""
    unused: tuple[Photo, ...] = ()
    """Posed photos that the split puts in neither part."""
    points_path: Path | None = None
    """The capture's own point cloud, in the cameras' world frame."""
    missing: int = 0
    """How many listed frames have no file."""
