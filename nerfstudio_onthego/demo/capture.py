"""Photographing the generated courtyard, in the On-the-go layout."""

import json
from pathlib import Path

import numpy as np

from nerfstudio_onthego.core.cameras import OPENGL_TO_OPENCV, Camera, Lens
from nerfstudio_onthego.core.console import track
from nerfstudio_onthego.core.files import atomic_path
from nerfstudio_onthego.core.images import write_png
from nerfstudio_onthego.demo.scene import Shape, courtyard, figure, shade

TEST_EVERY = 8


def orbit_camera(lens: Lens, share: float) -> Camera:
    """A hand-held camera at a share of the way round half of the courtyard."""
    angle, radius = np.pi * (share - 0.3), 4 + 0.3 * np.sin(17 * share)
    centre = np.array([radius * np.cos(angle), radius * np.sin(angle), 1.9 + 0.5 * np.sin(29 * share)])
    forward = (0, 0, 0.7) - centre
    right = np.cross(forward, (0, 0, 1))
    axes = np.stack([right, np.cross(forward, right), forward], axis=1)
    pose = np.eye(4)
    pose[:3, :3], pose[:3, 3] = axes / np.linalg.norm(axes, axis=0), centre
    return Camera(lens, pose)


def photograph(shapes: list[Shape], camera: Camera) -> np.ndarray:
    """[height, width, 3] bytes, from four rays a pixel."""
    lens = camera.lens
    directions = camera.directions(lens.resized(2 * lens.width, 2 * lens.height).pixel_centres() / 2)
    colours = shade(shapes, camera.centre, directions.reshape(-1, 3)).reshape(lens.height, 2, lens.width, 2, 3)
    return (255 * colours.mean((1, 3))).round().astype(np.uint8)


def passer_by(camera: Camera, rng: np.random.Generator) -> list[Shape]:
    """A figure somewhere between the camera and its subject."""
    x, y, _ = camera.centre * rng.uniform(0.15, 0.5) + camera.to_world[:3, 0] * rng.uniform(-1.2, 1.2)
    return figure(x, y, rng)


def write_capture(folder: Path, *, photos: int = 36, width: int = 192, height: int = 144, figures: int = 2) -> None:
    """Every eighth photo is a test photo with nobody in it."""
    lens = Lens(width=width, height=height, fx=width, fy=width, cx=width / 2, cy=height / 2)
    rng, frames = np.random.default_rng(0), []
    test = list(range(TEST_EVERY // 2, photos, TEST_EVERY))
    for index in track(range(photos), "Generating photos"):
        camera, shapes = orbit_camera(lens, index / photos), courtyard()
        for _ in range(0 if index in test else figures):
            shapes += passer_by(camera, rng)
        name = f"images/{index:04d}.png"
        write_png(folder / name, photograph(shapes, camera))
        frames.append({"file_path": name, "transform_matrix": (camera.to_world @ OPENGL_TO_OPENCV).tolist()})
    for name, content in {
        "split.json": {"clutter": [index for index in range(photos) if index not in test], "extra": test},
        "transforms.json": {"w": width, "h": height, "fl_x": lens.fx, "frames": frames},
    }.items():
        with atomic_path(folder / name) as scratch:
            scratch.write_text(json.dumps(content))
