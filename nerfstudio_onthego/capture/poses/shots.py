"""What is known of a photo before it has a pose."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from PIL import ExifTags

from nerfstudio_onthego.capture.keypoints import Keypoints, detect
from nerfstudio_onthego.core.images import (
    exif_orientation,
    fitted_size,
    open_image,
    read_exif,
    read_opaque,
    read_rgb,
    turned_size,
)

SOLVING_SIDE = 1280
"""Keypoints of every photo are scaled to this longer side, so that one tolerance in pixels suits all sizes."""
_SEARCH_SIDE = 1024
_KEYPOINTS = 2000
_FILM_DIAGONAL = math.hypot(36, 24)


@dataclass(frozen=True, kw_only=True)
class Optics:
    """Photos that agree in all of this share a lens."""

    size: tuple[int, int]
    """Upright."""
    orientation: int
    device: str
    film_focal: float | None
    """The focal length in millimetres on 35 mm film, if EXIF gives it."""

    @property
    def solving_size(self) -> tuple[int, int]:
        return fitted_size(self.size, SOLVING_SIDE, enlarge=True)

    @property
    def focal_guess(self) -> float:
        """In pixels at the solving size. Without EXIF, that of a phone's main camera when it films."""
        return (self.film_focal or 32) / _FILM_DIAGONAL * math.hypot(*self.solving_size)


@dataclass(frozen=True, kw_only=True)
class Shot:
    path: Path
    optics: Optics

    @classmethod
    def read(cls, path: Path) -> Self:
        """From the file's header."""
        with open_image(path) as image:
            exif, orientation = read_exif(image), exif_orientation(image)
            details, size = exif.get_ifd(ExifTags.IFD.Exif), turned_size(image.size, orientation)
        focal = details.get(ExifTags.Base.FocalLengthIn35mmFilm)
        device = str((exif.get(ExifTags.Base.Model), details.get(ExifTags.Base.FocalLength)))
        focal = float(focal) if isinstance(focal, int) and focal > 0 else None
        return cls(path=path, optics=Optics(size=size, orientation=orientation, device=device, film_focal=focal))

    def keypoints(self) -> Keypoints:
        size, orientation = fitted_size(self.optics.size, _SEARCH_SIDE), self.optics.orientation
        rgb, opaque = (read(self.path, size, orientation=orientation) for read in (read_rgb, read_opaque))
        return detect(rgb, opaque, _KEYPOINTS, size=self.optics.solving_size)
