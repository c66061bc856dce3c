"""One camera through a whole take, at a cost in memory and pickling that does not grow with the take."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from pathlib import Path
from typing import Self, overload

import numpy as np

from nerfstudio_onthego.core.cache import cache_key, cached
from nerfstudio_onthego.core.cameras import Camera

Edit = Callable[[Camera], Camera]

_LENS_NUMBERS = ("fx", "fy", "cx", "cy", "octic")


@dataclass(frozen=True, kw_only=True, eq=False)
class Placements(Sequence[Camera]):
    """A `Camera` a frame. All have the first one's size and kind of lens."""

    first: Camera
    frames: int
    table: np.ndarray | Path | None = None
    """For a camera that moves or zooms: a row of numbers a frame, or the file that holds them."""
    edits: tuple[Edit, ...] = ()
    """Still to be applied to what the table and `first` give."""

    @classmethod
    def of(cls, cameras: Sequence[Camera]) -> "Placements":
        if isinstance(cameras, Placements):
            return cameras
        table = np.array([_row(camera) for camera in cameras])
        moves = not np.allclose(table[:, :16], table[0, :16]) or (table[:, 16:] != table[0, 16:]).any()
        return cls(first=cameras[0], frames=len(cameras), table=table if moves else None)

    @property
    def is_fixed(self) -> bool:
        return self.table is None

    @property
    def key(self) -> str:
        return cache_key(repr(self[0].lens), self.frames, np.array([*map(_row, self[:1] if self.is_fixed else self)]))

    def edited(self, edit: Edit) -> Self:
        """`edit` must pickle."""
        return replace(self, first=edit(self.first)) if self.is_fixed else replace(self, edits=(*self.edits, edit))

    def stored(self, folder: Path) -> Self:
        """With the table in a file in `folder`, from which each process reads the rows that it needs."""
        if not isinstance(self.table, np.ndarray):
            return self
        return replace(self, table=cached(folder / f"{cache_key(self.table)}.npy", partial(np.save, arr=self.table)))

    def __len__(self) -> int:
        return self.frames

    @overload
    def __getitem__(self, index: int) -> Camera: ...
    @overload
    def __getitem__(self, index: slice) -> tuple[Camera, ...]: ...
    def __getitem__(self, index: int | slice) -> Camera | tuple[Camera, ...]:
        if isinstance(index, slice):
            return tuple(self[frame] for frame in range(self.frames)[index])
        frame = range(self.frames)[index]
        if self.table is None:
            return self.first
        row = np.array((_mapped(self.table) if isinstance(self.table, Path) else self.table)[frame])
        numbers = row[16:].tolist()
        lens = replace(self.first.lens, **dict(zip(_LENS_NUMBERS, numbers, strict=False)))
        camera = Camera(replace(lens, distortion=tuple(numbers[len(_LENS_NUMBERS) :])), row[:16].reshape(4, 4))
        for edit in self.edits:
            camera = edit(camera)
        return camera


def _row(camera: Camera) -> list[float]:
    return [*camera.to_world.flat, *(getattr(camera.lens, name) for name in _LENS_NUMBERS), *camera.lens.distortion]


@lru_cache(maxsize=64)
def _mapped(path: Path) -> np.ndarray:
    return np.load(path, mmap_mode="r")
