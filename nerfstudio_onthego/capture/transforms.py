"""The `transforms.json` of nerfstudio and Instant-NGP, which is also how the On-the-go data set comes."""

import math
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from nerfstudio_onthego.capture import splits
from nerfstudio_onthego.capture.listing import Frame, assemble, check_count
from nerfstudio_onthego.capture.records import Capture
from nerfstudio_onthego.core.cameras import OPENGL_TO_OPENCV, Camera, Lens
from nerfstudio_onthego.core.errors import InputError
from nerfstudio_onthego.core.files import read_json
from nerfstudio_onthego.core.names import locate

_DISTORTION_KEYS = ("k1", "k2", "k3", "k4", "p1", "p2")
_ORDINARY_MODELS = ("OPENCV", "PINHOLE", "SIMPLE_PINHOLE", "SIMPLE_RADIAL", "RADIAL")

Fields = Mapping[str, Any]


def read_transforms(path: Path, photos: Path | None = None, *, upright: bool | None = None) -> Capture:
    """`photos` is the folder that its paths start from, by default its own."""
    header = read_json(path)
    frames = [
        Frame(
            name=entry["file_path"],
            camera=partial(_camera, header | entry),
            mask=str(mask) if (mask := entry.get("mask_path", header.get("mask_path"))) else None,
        )
        for entry in _sorted_entries(path, header)
    ]
    names = [frame.name for frame in frames]
    split = _listed_split(path, header, names) or splits.from_split_json(path.parent, names) or splits.everything(names)
    points_path = locate(path.parent, str(header["ply_file_path"])) if header.get("ply_file_path") else None
    return assemble(path, photos or path.parent, frames, split, points_path, upright=upright)


def _sorted_entries(path: Path, header: Any) -> list[dict[str, Any]]:
    frames = header.get("frames") if isinstance(header, dict) else None
    if not isinstance(frames, list) or not frames:
        raise InputError(f'{path} has no list of "frames". Pass a transforms file from nerfstudio or Instant-NGP.')
    check_count(path, len(frames))
    if not all(isinstance(frame, dict) and isinstance(frame.get("file_path"), str) for frame in frames):
        raise InputError(f'{path} has a frame without a "file_path". Add it or remove the frame.')
    return sorted(frames, key=lambda frame: splits.plain_name(path.parent / frame["file_path"]))


def _listed_split(path: Path, header: Fields, names: Sequence[str]) -> splits.Split | None:
    def named(key: str) -> set[int]:
        wanted = header.get(key) or []
        if not isinstance(wanted, list):
            raise InputError(f'{path}: "{key}" is not a list. Make it a list of file paths.')
        whole = [str(path.parent / name) for name in names]
        return splits.positions((path.parent / str(name) for name in wanted), whole, f'{path}: "{key}"')

    return splits.from_lists(named("train_filenames"), named("test_filenames") or named("val_filenames"), len(names))


def _camera(fields: Fields, size: tuple[int, int]) -> Camera:
    return Camera(read_lens(fields, size), read_pose(fields["transform_matrix"]))


def camera_fields(camera: Camera) -> dict[str, Any]:
    """What `read_lens` and `read_pose` turn back into this camera, whose lens is one that nerfstudio has."""
    lens = camera.lens
    return {
        "camera_model": "OPENCV_FISHEYE" if lens.fisheye else "OPENCV",
        "w": lens.width,
        "h": lens.height,
        "fl_x": lens.fx,
        "fl_y": lens.fy,
        "cx": lens.cx,
        "cy": lens.cy,
        **dict(zip(_DISTORTION_KEYS, lens.nerfstudio_distortion, strict=True)),
        "transform_matrix": (camera.to_world @ OPENGL_TO_OPENCV).tolist(),
    }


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
    if min(width, height) < 1:
        raise ValueError(f"it is calibrated for {width}×{height} pixels")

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
    fisheye = model == "OPENCV_FISHEYE" or str(fields.get("is_fisheye")).lower() in ("true", "1")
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
    return lens.fitted_to_file(size)
