"""The `transforms.json` of nerfstudio and Instant-NGP, and the On-the-go data set's `split.json` beside it."""

import math
import os
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from nerfstudio_onthego.capture.records import Capture, Photo
from nerfstudio_onthego.core.cameras import OPENGL_TO_OPENCV, Camera, Lens
from nerfstudio_onthego.core.errors import InputError
from nerfstudio_onthego.core.files import read_json
from nerfstudio_onthego.core.images import open_image

MAX_FRAMES = 20_000

_DISTORTION_KEYS = ("k1", "k2", "k3", "k4", "p1", "p2")
_ORDINARY_MODELS = ("OPENCV", "PINHOLE", "SIMPLE_PINHOLE", "SIMPLE_RADIAL", "RADIAL")
_IMPLIED_SUFFIXES = ("", ".png", ".jpg", ".jpeg", ".PNG", ".JPG", ".JPEG")
_REDUCTIONS = ("", "_2", "_4", "_8")

Fields = Mapping[str, Any]


def read_transforms(path: Path) -> Capture:
    """Read the cameras and the split. Each lens comes at the size of its photo's file."""
    header = read_json(path)
    frames = _sorted_frames(path, header)
    listed = [_locate(path, frame["file_path"]) for frame in frames]
    train, test = _split(path, header, listed)
    files = {index: file for index, wanted in enumerate(listed) if (file := _existing(wanted))}
    if not files:
        raise InputError(f"{path} lists {len(frames)} photos, but none exists, such as {listed[0]}. Put them there.")
    names = _unique_names(files)
    photos = {index: _photo(path, header | frames[index], file, names[index]) for index, file in files.items()}
    return Capture(
        train=tuple(photo for index, photo in photos.items() if index in train),
        test=tuple(photo for index, photo in photos.items() if index in test),
        unused=tuple(photo for index, photo in photos.items() if index not in train and index not in test),
        points_path=_locate(path, header["ply_file_path"]) if header.get("ply_file_path") else None,
        missing=len(frames) - len(photos),
    )


def _sorted_frames(path: Path, header: Any) -> list[dict[str, Any]]:
    frames = header.get("frames") if isinstance(header, dict) else None
    if not isinstance(frames, list) or not frames:
        raise InputError(f'{path} has no list of "frames". Pass a transforms file from nerfstudio or Instant-NGP.')
    if len(frames) > MAX_FRAMES:
        raise InputError(f"{path} lists {len(frames)} frames, past the limit of {MAX_FRAMES}. Keep fewer.")
    if not all(isinstance(frame, dict) and isinstance(frame.get("file_path"), str) for frame in frames):
        raise InputError(f'{path} has a frame without a "file_path". Add it or remove the frame.')
    return sorted(frames, key=lambda frame: str(_locate(path, frame["file_path"])))


def _locate(listing: Path, name: object) -> Path:
    return Path(os.path.normpath(listing.parent / str(name).replace("\\", "/")))


def _existing(path: Path) -> Path | None:
    """Blender scenes leave out the suffix, and data sets may ship only a reduced folder such as `images_8`."""
    candidates = (Path(f"{path.parent}{size}", path.name + end) for size in _REDUCTIONS for end in _IMPLIED_SUFFIXES)
    return next((candidate for candidate in candidates if candidate.is_file()), None)


def _unique_names(files: Mapping[int, Path]) -> dict[int, str]:
    root = os.path.commonpath([file.parent for file in files.values()])
    for names in (
        {index: file.stem for index, file in files.items()},
        {index: "_".join(file.relative_to(root).with_suffix("").parts) for index, file in files.items()},
    ):
        repeats = Counter(name.casefold() for name in names.values())
        if len(repeats) == len(names):
            return names
    return {index: f"{name}_{index}" if repeats[name.casefold()] > 1 else name for index, name in names.items()}


def _split(path: Path, header: Fields, listed: list[Path]) -> tuple[set[int], set[int]]:
    """Positions of the training and the test frames among all listed ones."""

    def named(key: str) -> set[int]:
        names = header.get(key) or []
        if not isinstance(names, list):
            raise InputError(f'{path}: "{key}" is not a list. Make it a list of file paths.')
        wanted = {_locate(path, name) for name in names}
        if strangers := wanted.difference(listed):
            raise InputError(f'{path}: "{key}" names {min(strangers)}, which is in no frame. Add or remove it.')
        return {index for index, file in enumerate(listed) if file in wanted}

    every = set(range(len(listed)))
    train, test = named("train_filenames"), named("test_filenames") or named("val_filenames")
    split_path = path.with_name("split.json")
    if train or test or not split_path.is_file():
        return train or every - test, test
    split = read_json(split_path)
    try:
        train, test = set(split["clutter"]), set(split.get("extra", ()))
    except (KeyError, TypeError) as error:
        raise InputError(f'{split_path} needs lists "clutter" and "extra" of frame numbers. Repair it.') from error
    if strays := (train | test) - every:
        raise InputError(f"{split_path} names frame {strays.pop()!r}, but frames run from 0 to {max(every)}. Fix it.")
    return train, test


def _photo(listing: Path, fields: Fields, file: Path, name: str) -> Photo:
    with open_image(file) as image:
        size = image.size
    try:
        camera = Camera(read_lens(fields, size), read_pose(fields["transform_matrix"]))
    except (KeyError, TypeError, ValueError, ZeroDivisionError) as error:
        fault = f"it has no {error}" if isinstance(error, KeyError) else error
        raise InputError(f"{listing}: the camera of {file.name} is unusable: {fault}. Correct that frame.") from error
    mask_path = None
    if fields.get("mask_path"):
        wanted = _locate(listing, fields["mask_path"])
        if not (mask_path := _existing(wanted)):
            raise InputError(f'{wanted} does not exist. Put it there or remove that "mask_path" from {listing}.')
    return Photo(name=name, path=file, camera=camera, mask_path=mask_path)


def read_pose(rows: Any) -> np.ndarray:
    """A `transform_matrix` in our camera axes. Raises ValueError with the fault."""
    matrix = np.array(rows, dtype=float)
    if matrix.shape not in ((3, 4), (4, 4)) or not np.isfinite(matrix).all():
        raise ValueError("its transform_matrix is not 4×4 finite numbers")
    left, scales, right = np.linalg.svd(matrix[:3, :3])
    if scales[2] <= 0.98 * scales[0] or np.linalg.det(matrix[:3, :3]) < 0:
        raise ValueError("its transform_matrix is not a rotation and a shift")
    pose = np.eye(4)
    pose[:3, :3], pose[:3, 3] = left @ right, matrix[:3, 3]
    return pose @ OPENGL_TO_OPENCV


def read_lens(fields: Fields, size: tuple[int, int]) -> Lens:
    """A frame's intrinsics for a picture of `size`. Raises ValueError with the fault."""
    width, height = round(float(fields.get("w", size[0]))), round(float(fields.get("h", size[1])))
    # A resized copy keeps its shape, give or take a pixel of rounding on either side.
    if min(width, height) < 1 or abs(size[0] * height - size[1] * width) > max(width + height, sum(size)):
        raise ValueError(f"it is calibrated for {width}×{height} pixels, but the file has {size[0]}×{size[1]}")

    def focal(axis: str, side: int) -> float | None:
        if f"fl_{axis}" in fields:
            return float(fields[f"fl_{axis}"])
        angle = fields.get(f"camera_angle_{axis}")
        return None if angle is None else side / 2 / math.tan(float(angle) / 2)

    fx, fy = focal("x", width), focal("y", height)
    fx, fy = fx or fy, fy or fx
    if not fx or not fy:
        raise ValueError("it has neither fl_x nor camera_angle_x")
    model = fields.get("camera_model", "OPENCV")
    fisheye = model == "OPENCV_FISHEYE" or bool(fields.get("is_fisheye"))
    if not fisheye and model not in _ORDINARY_MODELS:
        raise ValueError(f"its camera_model is {model}, not OPENCV or OPENCV_FISHEYE")
    coefficients = fields.get("distortion_params") or [fields.get(key, 0) for key in _DISTORTION_KEYS]
    k1, k2, k3, k4, p1, p2 = map(float, coefficients)
    cx, cy = float(fields.get("cx", width / 2)), float(fields.get("cy", height / 2))
    if min(fx, fy) < 0 or not math.isfinite(fx + fy + cx + cy + k1 + k2 + k3 + k4 + p1 + p2):
        raise ValueError("its intrinsics are negative or not finite")
    distortion, octic = ((k1, k2, k3, k4), 0.0) if fisheye else ((k1, k2, p1, p2, k3), k4)
    lens = Lens(
        width=width, height=height, fx=fx, fy=fy, cx=cx, cy=cy, distortion=distortion, fisheye=fisheye, octic=octic
    )
    return lens.resized(*size)
