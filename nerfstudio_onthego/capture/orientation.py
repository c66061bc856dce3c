"""Whether poses refer to the pixels as stored, as COLMAP's do, or as EXIF turns them. No format says which."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from nerfstudio_onthego.capture.records import Photo
from nerfstudio_onthego.capture.views import load_view
from nerfstudio_onthego.core.cameras import Camera
from nerfstudio_onthego.core.images import fitted_size

_WITNESSES = 8
_SIDE = 640


@dataclass(frozen=True, kw_only=True)
class Readings:
    """A photo either way, or None where its shape would contradict its calibration. Without a tag, both are one."""

    stored: Photo | None
    upright: Photo | None

    def choose(self, upright: bool) -> Photo:
        photo = (self.upright or self.stored) if upright else (self.stored or self.upright)
        assert photo
        return photo


def settle_orientations(readings: Sequence[Readings], *, upright: bool | None) -> list[Photo]:
    upright = _posed_upright(readings) if upright is None else upright
    return [reading.choose(upright) for reading in readings]


def _posed_upright(readings: Sequence[Readings]) -> bool:
    """One tool posed them all, so a photo whose shape tells speaks for the others. Failing that, the pictures do."""
    if not all(reading.stored and reading.upright for reading in readings):
        return any(reading.stored is None for reading in readings)
    doubtful = next((reading for reading in readings if reading.stored is not reading.upright), None)
    return doubtful is not None and _fit_better_upright(readings, doubtful.choose(False).camera)


def _fit_better_upright(readings: Sequence[Readings], near: Camera) -> bool:
    from nerfstudio_onthego.capture.seeds import triangulate

    nearest = sorted(
        readings, key=lambda reading: float(np.linalg.norm(reading.choose(False).camera.centre - near.centre))
    )

    def points(upright: bool) -> int:
        photos = [reading.choose(upright) for reading in nearest[:_WITNESSES]]
        lenses = [photo.camera.lens.resized(*fitted_size(photo.size, _SIDE)) for photo in photos]
        small = [
            replace(photo, camera=Camera(lens, photo.camera.to_world))
            for photo, lens in zip(photos, lenses, strict=True)
        ]
        return len(triangulate(list(map(load_view, small))))

    return points(True) > points(False) + 10
