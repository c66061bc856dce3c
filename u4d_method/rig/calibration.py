"""Calibration files of fixed rigs.

EasyMocap, Panoptic and the TOML files follow OpenCV: poses lead from the world to the camera, and pixel centres lie at
whole numbers.
"""

import re
import tomllib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import yaml
from numpy.typing import ArrayLike

from nerfstudio_onthego.core import colmap
from nerfstudio_onthego.core.cameras import Camera, Lens
from nerfstudio_onthego.core.errors import InputError
from nerfstudio_onthego.core.files import read_json, read_text
from nerfstudio_onthego.core.names import locate
from u4d_method.rig.records import check_size
from u4d_method.rig.sequences import camera_folders

_MALFORMED = (LookupError, ArithmeticError, TypeError, ValueError, AttributeError, EOFError, OSError, yaml.YAMLError)


@dataclass(frozen=True, kw_only=True)
class Calibration:
    path: Path
    cameras: dict[str, Camera]
    """A lens has size 0×0 where the file states none."""
    metres_per_unit: float | None = None
    from_photos: bool = False
    """Whether it was solved from photos alone: at any scale, and on their pixels as stored, whatever EXIF says."""
    is_named: bool = True
    is_ordered: bool = False
    """Whether the format's own tools pair cameras and recordings by their order."""


def read_easymocap(path: Path) -> Calibration:
    """`path` is intri.yml, with extri.yml beside it."""
    poses_path = locate(path.parent, f"extri{path.suffix}")
    intrinsics, extrinsics = _read_opencv_yaml(path), _read_opencv_yaml(poses_path)
    cameras = {}
    for name in (key.removeprefix("K_") for key in intrinsics if key.startswith("K_")):
        if f"T_{name}" not in extrinsics:
            continue
        with malformed(poses_path, f"camera {name}"):
            rotation = extrinsics.get(f"R_{name}") or extrinsics[f"Rot_{name}"]
            pose = _opencv_pose(rotation["data"], extrinsics[f"T_{name}"]["data"])
        with malformed(path, f"camera {name}"):
            distortion = intrinsics.get(f"D_{name}") or intrinsics[f"dist_{name}"]
            size = [intrinsics.get(f"{side}_{name}", 0) for side in "WH"]
            cameras[name] = Camera(_opencv_lens(size, intrinsics[f"K_{name}"]["data"], distortion["data"]), pose)
    return Calibration(path=path, cameras=cameras)


def read_panoptic(path: Path) -> Calibration:
    """A JSON file of another kind has no cameras."""
    with malformed(path, "the camera list"):
        cameras = {
            f"{entry['type']}_{entry['name']}": Camera(
                _opencv_lens(entry["resolution"], entry["K"], entry["distCoef"]), _opencv_pose(entry["R"], entry["t"])
            )
            for entry in read_json(path).get("cameras", ())
        }
    return Calibration(path=path, cameras=cameras, metres_per_unit=0.01)


def read_toml(path: Path) -> Calibration:
    """Pose2Sim, Anipose and Caliscope. A TOML file of another kind has no cameras."""
    with malformed(path, "the TOML"):
        document = tomllib.loads(read_text(path))
    nested, cameras = document.get("cameras"), {}
    for key, table in (nested if isinstance(nested, dict) else document).items():
        # Caliscope writes "null" for a camera that it could not place.
        if isinstance(table, dict) and "matrix" in table and table.get("rotation", "null") != "null":
            with malformed(path, f"camera {key}"):
                if (name := str(table.get("name", key))) in cameras:
                    raise ValueError(f"another is also named {name}")
                if (fisheye := table.get("fisheye", False)) not in (True, False):
                    raise ValueError("fisheye is neither true nor false")
                lens = _opencv_lens(table["size"], table["matrix"], table["distortions"], fisheye=bool(fisheye))
                cameras[name] = Camera(lens, _opencv_pose(table["rotation"], table["translation"]))
    return Calibration(path=path, cameras=cameras, is_ordered=True)


def read_llff(path: Path) -> Calibration:
    """A row holds a 3×5 matrix and two depths. The columns: down, right, back, centre, and height, width and focal."""
    cameras = {}
    with malformed(path, "the array"):
        rows = np.lib.format.open_memmap(path, mode="r")  # This reads arrays of numbers alone, never a pickle.
        if rows.ndim != 2 or rows.shape[1] != 17:
            raise ValueError(f"its shape is {rows.shape}, not 17 numbers a camera")
    check_size(path, cameras=len(rows))
    for number, row in enumerate(rows):
        with malformed(path, f"row {number}"):
            down, right, back, centre, (height, width, focal) = np.array(row[:15], float).reshape(3, 5).T
            pose = np.vstack([np.column_stack([right, down, -back, centre]), [0, 0, 0, 1]])
            matrix = [focal, 0, (width - 1) / 2, 0, focal, (height - 1) / 2, 0, 0, 1]
            cameras[str(number)] = Camera(_opencv_lens([width, height], matrix, ()), _rigid(pose))
    return Calibration(path=path, cameras=cameras, from_photos=True, is_named=False, is_ordered=True)


def read_colmap(folder: Path) -> Calibration:
    """A camera is named by its image's folder if each has its own, or else by the image."""
    placed = colmap.read_model(folder)
    files = [Path(name.replace("\\", "/")) for name in placed]
    folders = camera_folders(files)
    names = folders if len(set(folders)) == len(files) else [file.stem for file in files]
    if len(set(names)) < len(names):
        raise InputError(f"{folder} places several images of one camera. Give U4D a model with one image a camera.")
    return Calibration(path=folder, cameras=dict(zip(names, placed.values(), strict=True)), from_photos=True)


@contextmanager
def malformed(path: Path, part: str) -> Iterator[None]:
    """Report a missing or ill-shaped value inside the block against the file."""
    try:
        yield
    except _MALFORMED as error:
        reason = f"{error} is missing" if isinstance(error, KeyError) else " ".join(str(error).split())[:200]
        raise InputError(f"{path}: {part} cannot be read ({reason}). Repair the file or export it again.") from error


def _read_opencv_yaml(path: Path) -> Mapping[str, Any]:
    """Every value as text. OpenCV's first line, `%YAML:1.0`, is no YAML, so it becomes a comment."""
    with malformed(path, "the YAML"):
        document = yaml.load(re.sub("(?m)^%YAML", "#", read_text(path)), Loader=yaml.BaseLoader)
        if not isinstance(document, dict):
            raise ValueError("it lists no matrices")
    return document


def _opencv_pose(rotation: ArrayLike, translation: ArrayLike) -> np.ndarray:
    """From a world-to-camera rotation, as a matrix or a vector."""
    turn, from_world = np.array(rotation, float), np.eye(4)
    from_world[:3, :3] = turn.reshape(3, 3) if turn.size == 9 else cv2.Rodrigues(turn.reshape(3))[0]
    from_world[:3, 3] = np.array(translation, float).reshape(3)
    return np.linalg.inv(_rigid(from_world))


def _rigid(pose: np.ndarray) -> np.ndarray:
    rotation = pose[:3, :3]
    if not np.isfinite(pose).all():
        raise ValueError("a number is not finite")
    if not np.allclose(rotation @ rotation.T, np.eye(3), atol=1e-2) or np.linalg.det(rotation) < 0:
        raise ValueError("the pose is not a rotation and a translation")
    return pose


def _opencv_lens(size: ArrayLike, matrix: ArrayLike, distortion: ArrayLike, *, fisheye: bool = False) -> Lens:
    sides, entries, coefficients = (np.array(values, float).ravel() for values in (size, matrix, distortion))
    if not np.isfinite([*sides, *entries, *coefficients]).all():
        raise ValueError("a number is not finite")
    (fx, _, cx), (_, fy, cy), last_row = entries.reshape(3, 3).tolist()
    if min(fx, fy) <= 0 or last_row != [0, 0, 1]:
        raise ValueError("the matrix is not that of a camera with a positive focal length")
    if not coefficients[4 if fisheye else 8 :].any():  # OpenCV pads its rational lens to 14 numbers.
        coefficients = coefficients[: 4 if fisheye else 8]
    if len(coefficients) not in ((0, 4) if fisheye else (0, 4, 5, 8)):
        raise ValueError(f"no supported lens has {len(coefficients)} distortion coefficients")
    width, height = sides.clip(min=0).round().astype(int).tolist()
    distortion = tuple(coefficients.tolist())
    return Lens(
        width=width, height=height, fx=fx, fy=fy, cx=cx + 0.5, cy=cy + 0.5, distortion=distortion, fisheye=fisheye
    )
