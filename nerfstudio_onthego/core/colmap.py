"""COLMAP's sparse models, as text or binary (https://colmap.github.io/format.html).

pycolmap's own reader cuts names at a space, refuses a byte-order mark and always loads every point.
"""

import struct
import zlib  # noqa: F401  (Loaded after pycolmap, zlib aborts the process.)
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from scipy.spatial.transform import Rotation

from nerfstudio_onthego.core.cameras import Camera, Lens
from nerfstudio_onthego.core.errors import InputError
from nerfstudio_onthego.core.files import read_text
from nerfstudio_onthego.core.lens_fit import fitted_lens, lattice

_PLACES = (".", "sparse", "colmap", "colmap/sparse", "dense/sparse")
_ORDINARY = ("SIMPLE_PINHOLE", "PINHOLE", "SIMPLE_RADIAL", "RADIAL", "OPENCV", "FULL_OPENCV")
_FISHEYES = ("SIMPLE_FISHEYE", "FISHEYE", "SIMPLE_RADIAL_FISHEYE", "RADIAL_FISHEYE", "OPENCV_FISHEYE")
_MAX_MISFIT = 1e-3
"""How far a stand-in for any other lens may be off, as a share of the longer side: under a pixel in training."""
_KEYPOINT = np.dtype([("pixel", "<f8", 2), ("point", "<i8")])


@dataclass(frozen=True, kw_only=True)
class _Image:
    name: str
    lens: int
    pose: np.ndarray
    """From the world to the camera: a quaternion with w first, then a shift."""
    keypoints: str | memoryview
    """Left unparsed, because few callers want them."""


def find_model(root: Path) -> Path | None:
    """The folder with the model. Where COLMAP numbered several, it is the one that placed most photos."""
    for place in _PLACES:
        numbered = sorted(path for path in (root / place).glob("[0-9]*") if path.name.isdigit())
        for folders in [root / place], numbered:
            found = [folder for folder in folders if _part(folder, "cameras") and _part(folder, "images")]
            if found:
                return max(found, key=lambda folder: len(_images(folder))) if found[1:] else found[0]
    return None


def read_model(folder: Path) -> dict[str, Camera]:
    """The cameras by their images' names, each at its calibrated size."""
    lenses, cameras = _lenses(folder), {}
    with _reading(folder, "images"):
        for image in _images(folder):
            if image.lens not in lenses or not np.isfinite(image.pose).all():
                raise ValueError(f"{image.name} has no known camera or no finite pose")
            pose = np.eye(4)
            pose[:3, :3] = Rotation.from_quat(np.roll(image.pose[:4], -1)).as_matrix().T
            pose[:3, 3] = -pose[:3, :3] @ image.pose[4:]
            cameras[image.name] = Camera(lenses[image.lens], pose)
        if not cameras:
            raise ValueError("it lists no image")
    return cameras


def read_sightings(folder: Path) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    """By image name: the pixels [n, 2] at which it sees points, and those points' ids [n]."""
    sightings = {}
    with _reading(folder, "images"):
        for image in _images(folder):
            if isinstance(image.keypoints, str):
                rows = np.array(image.keypoints.split(), float).reshape(-1, 3)
                pixels, points = rows[:, :2], rows[:, 2].astype(np.int64)
            else:
                records: Any = np.frombuffer(image.keypoints, _KEYPOINT)
                pixels, points = records["pixel"], records["point"]
            sightings[image.name] = pixels[points >= 0], points[points >= 0]
    return sightings


def read_points(folder: Path) -> np.ndarray:
    """[n, 3]. A model may come with none."""
    if not _part(folder, "points3D"):
        return np.empty((0, 3))
    with _reading(folder, "points3D") as content:
        if isinstance(content, str):
            rows: list[Any] = [line.split(maxsplit=4)[1:4] for line in _records(content)]
        else:
            rows = []
            for _ in range(*content.take("Q")):
                _, x, y, z, sightings = content.take("Q3d11xQ")
                content.skip(8 * sightings)
                rows.append((x, y, z))
        points = np.array(rows, float).reshape(len(rows), 3)
    return points[np.isfinite(points).all(1)]


def to_lens(camera: Any) -> Lens:
    """Of a `pycolmap.Camera`. Raises ValueError with the fault."""
    model, values = (
        camera.model.name,
        dict(zip(camera.params_info.replace(" ", "").split(","), camera.params.tolist(), strict=True)),
    )
    if "cx" not in values:
        raise ValueError(f"a camera is {model}, which has no focal length")
    fx, fy = camera.focal_length_x, camera.focal_length_y
    if not np.isfinite(camera.params).all() or min(fx, fy, camera.width, camera.height) <= 0:
        raise ValueError("a camera's intrinsics are not positive and finite")
    sides = {"width": camera.width, "height": camera.height}
    frame = {"fx": fx, "fy": fy, "cx": values["cx"], "cy": values["cy"], **sides}
    values.setdefault("k1", values.get("k", 0.0))
    if model in _FISHEYES:
        return Lens(**frame, distortion=tuple(values.get(key, 0.0) for key in ("k1", "k2", "k3", "k4")), fisheye=True)
    if model in _ORDINARY:
        distortion = tuple(values.get(key, 0.0) for key in ("k1", "k2", "p1", "p2", "k3", "k4", "k5", "k6"))
        return Lens(**frame, distortion=distortion if any(distortion[5:]) else distortion[:5])
    pixels = lattice(**sides)
    plane = camera.cam_from_img(pixels)
    seen = np.isfinite(plane).all(1)
    lens, misfit = fitted_lens(Lens(**frame), np.c_[plane, np.ones(len(plane))][seen], pixels[seen])
    if not misfit <= _MAX_MISFIT * max(sides.values()):
        raise ValueError(f"no lens that nerfstudio has comes within {misfit:.1f} pixels of its {model} camera")
    return lens


class _Bytes:
    """A little-endian file, read from front to back."""

    def __init__(self, content: bytes) -> None:
        self._content, self._at = content, 0

    def skip(self, count: int) -> memoryview:
        self._at += count
        if self._at > len(self._content):
            raise ValueError("it is cut short")
        return memoryview(self._content)[self._at - count : self._at]

    def take(self, layout: str) -> tuple[Any, ...]:
        return struct.unpack(f"<{layout}", self.skip(struct.calcsize(f"<{layout}")))

    def text(self) -> str:
        return str(self.skip(self._content.index(0, self._at) + 1 - self._at)[:-1], "utf-8")


def _part(folder: Path, name: str) -> Path | None:
    """Binary wins, as in COLMAP."""
    return next((path for path in (folder / f"{name}.bin", folder / f"{name}.txt") if path.is_file()), None)


@contextmanager
def _reading(folder: Path, name: str) -> Iterator[str | _Bytes]:
    path = _part(folder, name) or folder / f"{name}.bin"
    try:
        yield read_text(path) if path.suffix == ".txt" else _Bytes(path.read_bytes())
    except (OSError, ValueError, TypeError) as error:
        raise InputError(
            f"{path} cannot be used ({error}). Export the model again from COLMAP, or through its image_undistorter."
        ) from error


def _records(text: str) -> Iterator[str]:
    return (line for line in map(str.strip, text.split("\n")) if line and not line.startswith("#"))


def _lenses(folder: Path) -> dict[int, Lens]:
    import pycolmap

    models = {model.value: name for name, model in pycolmap.CameraModelId.__members__.items() if model.value >= 0}

    def blank(model: str, width: int, height: int) -> Any:
        if model not in models.values():
            raise ValueError(f"{model} is no camera model of COLMAP's")
        return pycolmap.Camera.create_from_model_name(0, model, 1.0, width, height)

    cameras = {}
    with _reading(folder, "cameras") as content:
        if isinstance(content, str):
            for number, model, width, height, *values in map(str.split, _records(content)):
                camera = cameras[int(number)] = blank(model, int(width), int(height))
                if len(values) != len(camera.params):
                    raise ValueError(f"camera {number} has {len(values)} values, but {model} has {camera.params_info}")
                camera.params = np.array(values, float)
        else:
            for _ in range(*content.take("Q")):
                key, kind, *size = content.take("IiQQ")
                camera = cameras[key] = blank(models.get(kind, str(kind)), *size)
                camera.params = np.array(content.take(f"{len(camera.params)}d"))
        return {number: to_lens(camera) for number, camera in cameras.items()}


def _images(folder: Path) -> list[_Image]:
    images = []
    with _reading(folder, "images") as content:
        if isinstance(content, str):
            lines = map(str.strip, content.split("\n"))
            for line in lines:
                if line and not line.startswith("#"):
                    _, *pose, lens, name = line.split(maxsplit=9)
                    # The next line holds the keypoints, and is empty where there are none.
                    keypoints = next(lines, "")
                    if len(pose) != 7 or keypoints[-1:].isalpha():
                        raise ValueError(f"{line[:80]!r} is not an image followed by a line of keypoints")
                    images.append(_Image(name=name, lens=int(lens), pose=np.array(pose, float), keypoints=keypoints))
        else:
            for _ in range(*content.take("Q")):
                (_, *pose, lens), name = content.take("I7dI"), content.text()
                block = content.skip(_KEYPOINT.itemsize * content.take("Q")[0])
                images.append(_Image(name=name, lens=int(lens), pose=np.array(pose), keypoints=block))
    return images
