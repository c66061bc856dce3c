"""The recording as the stages see it: decoded once, at working size, one file an image."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import islice
from pathlib import Path
from typing import Self

import numpy as np
from PIL import Image

from nerfstudio_onthego.core.cache import cache_key, cached
from nerfstudio_onthego.core.cameras import Camera
from nerfstudio_onthego.core.errors import InputError
from nerfstudio_onthego.core.images import read_rgb
from u4d_method.cluster.workers import Workers
from u4d_method.rig.placements import Placements
from u4d_method.rig.recordings import Size, decode
from u4d_method.rig.records import Feed, Rig

REVISION = 2
"""Part of the frames' key: raise it when they come to be decoded differently."""


@dataclass(frozen=True, kw_only=True, eq=False)
class Footage:
    """Neither reading a frame nor sending this to a worker costs more on a longer take."""

    folders: tuple[Path, ...]
    """One a view, named by its content."""
    cameras: tuple[Sequence[Camera], ...]
    """[view][frame], at working size."""
    frame_rate: float

    @property
    def views(self) -> range:
        return range(len(self.cameras))

    @property
    def frames(self) -> int:
        return len(self.cameras[0])

    @cached_property
    def key(self) -> str:
        return cache_key([folder.name for folder in self.folders], [feed.key for feed in self._feeds], self.frame_rate)

    def image(self, view: int, frame: int) -> np.ndarray:
        return read_rgb(image_path(self.folders[view], frame))

    def cameras_at(self, frame: int) -> list[Camera]:
        return [feed[frame] for feed in self.cameras]

    @cached_property
    def fixed(self) -> list[bool]:
        """Which views keep their pose and lens throughout."""
        return [feed.is_fixed for feed in self._feeds]

    def scaled(self, factor: float) -> Self:
        """The same footage in a world whose lengths are multiplied by `factor`."""
        return replace(self, cameras=tuple(feed.edited(partial(_scaled, factor)) for feed in self._feeds))

    def shifted(self, shifts: Sequence[Sequence[float]]) -> Self:
        """The same footage with so many pixels (x, y) added to each view's principal point."""
        edits = (partial(_shifted, x, y) for x, y in shifts)
        return replace(self, cameras=tuple(feed.edited(edit) for feed, edit in zip(self._feeds, edits, strict=True)))

    @property
    def _feeds(self) -> list[Placements]:
        return [Placements.of(feed) for feed in self.cameras]


def image_path(folder: Path, frame: int) -> Path:
    return folder / f"{frame:06d}.jpg"


def decode_rig(rig: Rig, cache: Path, *, resolution: int, workers: Workers) -> Footage:
    """Pictures whose longer side exceeds `resolution` are scaled down to it."""
    cameras, sizes = [], []
    for feed in rig.feeds:
        lens = feed.cameras[0].lens
        scale = min(1, resolution / max(lens.width, lens.height))
        size = round(lens.width * scale), round(lens.height * scale)
        cameras.append(feed.cameras.edited(partial(_resized, size)).stored(cache / "cameras"))
        sizes.append(size)
    folders = workers.map(partial(_decode_feed, cache), list(zip(rig.feeds, sizes, strict=True)), "Decoding")
    return Footage(folders=tuple(folders), cameras=tuple(cameras), frame_rate=rig.frame_rate)


def _decode_feed(cache: Path, order: tuple[Feed, Size]) -> Path:
    feed, size = order
    frames = len(feed.cameras)

    def write(folder: Path) -> None:
        folder.mkdir()
        for frame, image in enumerate(islice(decode(feed, size), frames)):
            Image.fromarray(image).save(image_path(folder, frame), quality=98, subsampling=0)
        if not image_path(folder, frames - 1).exists():
            raise InputError(f"{feed.files[0]} is damaged: it ends before frame {frames}. Copy or encode it again.")

    return cached(cache / "frames" / cache_key(REVISION, feed.files, feed.upright, size, frames), write)


def _resized(size: Size, camera: Camera) -> Camera:
    return Camera(camera.lens.resized(*size), camera.to_world)


def _scaled(factor: float, camera: Camera) -> Camera:
    to_world = camera.to_world.copy()
    to_world[:3, 3] *= factor
    return Camera(camera.lens, to_world)


def _shifted(x: float, y: float, camera: Camera) -> Camera:
    return Camera(replace(camera.lens, cx=camera.lens.cx + x, cy=camera.lens.cy + y), camera.to_world)
