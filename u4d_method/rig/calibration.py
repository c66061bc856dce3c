"""Calibration files of fixed rigs. All of them follow OpenCV, which puts pixel centres at whole numbers."""

import tomllib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import ArrayLike

from nerfstudio_onthego.core.cameras import Camera, Lens
from nerfstudio_onthego.core.errors import InputError
from nerfstudio_onthego.core.files import read_json


@dataclass(frozen=True, kw_only=True)
class Calibration:
    path: Path
    cameras: dict[str, Camera]
    """A lens has size 0×0 where the file states none."""
    metres_per_unit: float | None = None


def find_calibration(root: Path) -> Calibration | None:
    for patterns, read in (
        (["intri.yml"], read_easymocap),
        (["calibration*.json"], read_panoptic),
        (["*.toml", "calibration/*.toml"], read_toml),
    ):
        paths = [path for pattern in patterns for path in sorted(root.glob(pattern)) if not path.name.startswith(".")]
        paths = [path for path in paths if path.name.lower() != "config.toml"]  # Pose2Sim's and Anipose's settings
        if len(paths) > 1:
            raise InputError(f"{root} holds several calibrations ({paths[0].name}, {paths[1].name}). Keep only one.")
        if paths:
            return read(paths[0])
    return None


def read_easymocap(path: Path) -> Calibration:
    intrinsics, extrinsics = _read_opencv_yaml(path), _read_opencv_yaml(path.with_name("extri.yml"))
    cameras = {}
    for name in (key.removeprefix("K_") for key in intrinsics.root().keys() if key.startswith("K_")):  # noqa: SIM118
        if extrinsics.getNode(f"T_{name}").empty():
            continue
        with malformed(path, f"camera {name}"):
            cameras[name] = _camera(
                size=[intrinsics.getNode(f"{side}_{name}").real() for side in "WH"],
                matrix=intrinsics.getNode(f"K_{name}").mat(),
                distortion=intrinsics.getNode(f"dist_{name}").mat(),
                rotation=extrinsics.getNode(f"R_{name}").mat(),
                translation=extrinsics.getNode(f"T_{name}").mat(),
            )
    return Calibration(path=path, cameras=cameras)


def read_panoptic(path: Path) -> Calibration:
    with malformed(path, "the camera list"):
        cameras = {
            f"{entry['type']}_{entry['name']}": _camera(
                size=entry["resolution"],
                matrix=entry["K"],
                distortion=entry["distCoef"],
                rotation=entry["R"],
                translation=entry["t"],
            )
            for entry in read_json(path)["cameras"]
        }
    return Calibration(path=path, cameras=cameras, metres_per_unit=0.01)


def read_toml(path: Path) -> Calibration:
    """Pose2Sim, Anipose and Caliscope."""
    with malformed(path, "the TOML"):
        tables = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    cameras = {}
    for key, table in tables.items():
        if isinstance(table, dict) and "matrix" in table:
            with malformed(path, f"camera {key}"):
                cameras[str(table.get("name", key))] = _camera(
                    size=table["size"],
                    matrix=table["matrix"],
                    distortion=table["distortions"],
                    rotation=table["rotation"],
                    translation=table["translation"],
                    fisheye=bool(table.get("fisheye")),
                )
    return Calibration(path=path, cameras=cameras)


@contextmanager
def malformed(path: Path, part: str) -> Iterator[None]:
    """Report a missing or ill-shaped value inside the block against the file."""
    try:
        yield
    except (
        LookupError,
        ArithmeticError,
        TypeError,
        ValueError,
        AttributeError,
        OSError,
        SystemError,
        cv2.error,
    ) as error:
        reason = f"{error} is missing" if isinstance(error, KeyError) else str(error).strip().splitlines()[0]
        raise InputError(f"{path}: {part} cannot be read ({reason}). Repair the file or export it again.") from error


def _checked(camera: Camera) -> Camera:
    lens, rotation = camera.lens, camera.to_world[:3, :3]
    if not np.isfinite([*lens.matrix.flat, *lens.distortion, *camera.to_world.flat]).all():
        raise ValueError("a number is not finite")
    if min(lens.fx, lens.fy) <= 0:
        raise ValueError("the focal length is not positive")
    if len(lens.distortion) not in ((0, 4) if lens.fisheye else (0, 4, 5, 8)):
        raise ValueError(f"no supported lens has {len(lens.distortion)} distortion coefficients")
    if not np.allclose(rotation @ rotation.T, np.eye(3), atol=1e-2) or np.linalg.det(rotation) < 0:
        raise ValueError("the pose is not a rotation and a translation")
    return camera


def _read_opencv_yaml(path: Path) -> cv2.FileStorage:
    with malformed(path, "the YAML"):
        return cv2.FileStorage(path.read_text(encoding="utf-8-sig"), cv2.FILE_STORAGE_READ | cv2.FILE_STORAGE_MEMORY)


def _camera(
    *,
    size: ArrayLike,
    matrix: ArrayLike,
    distortion: ArrayLike,
    rotation: ArrayLike,
    translation: ArrayLike,
    fisheye: bool = False,
) -> Camera:
    """From a world-to-camera rotation, as a matrix or a vector."""
    turn, from_world = np.array(rotation, float), np.eye(4)
    from_world[:3, :3] = turn.reshape(3, 3) if turn.size == 9 else cv2.Rodrigues(turn.reshape(3))[0]
    from_world[:3, 3] = np.array(translation, float).reshape(3)
    (fx, _, cx), (_, fy, cy), _ = np.array(matrix, float).reshape(3, 3).tolist()
    width, height = np.array(size, float).clip(min=0).astype(int).tolist()
    lens = Lens(
        width=width,
        height=height,
        fx=fx,
        fy=fy,
        cx=cx + 0.5,
        cy=cy + 0.5,
        distortion=tuple(np.array(distortion, float).ravel().tolist()),
        fisheye=fisheye,
    )
    return _checked(Camera(lens, np.linalg.inv(from_world)))
