"""What readers hand to the methods."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from nerfstudio_onthego.core.cameras import Camera
from nerfstudio_onthego.core.images import read_rgb

MIN_PHOTOS = 3


@dataclass(frozen=True, kw_only=True, eq=False)
class Photo:
    name: str
    """Unique in its capture: the file's stem, with folders in front only where stems repeat."""
    path: Path
    camera: Camera
    """Its lens has the size at which the photo is to be read."""
    mask_path: Path | None = None
    """The user's mask: black where pixels are to be ignored."""
    listed_as: str = ""
    """Its name in the file that gives its pose."""
    orientation: int = 1
    """The EXIF turn that takes the file's pixels to the lens's."""

    @property
    def size(self) -> tuple[int, int]:
        return self.camera.lens.width, self.camera.lens.height

    def read(self) -> np.ndarray:
        """[height, width, 3] bytes in the lens's pixel grid."""
        return read_rgb(self.path, self.size, orientation=self.orientation)


@dataclass(frozen=True, kw_only=True, eq=False)
class Capture:
    train: tuple[Photo, ...]
    test: tuple[Photo, ...]
    """Empty where the input names no split."""
    unused: tuple[Photo, ...] = ()
    """Posed photos that the split puts in neither part."""
    points_path: Path | None = None
    """The capture's own point cloud, in the cameras' world frame: a PLY file, or a COLMAP model's folder."""
    missing: int = 0
    """How many listed frames have no file."""
