"""Generate captures that are hard for distractor removal, with their true masks and clean photos.

Score them with `captures.py --data FOLDER --captures NAME ...`.
"""

import json
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import tyro

from nerfstudio_onthego.core.cameras import OPENGL_TO_OPENCV, Camera, Lens
from nerfstudio_onthego.core.images import write_png
from nerfstudio_onthego.demo.capture import TEST_EVERY, orbit_camera, passer_by, photograph
from nerfstudio_onthego.demo.scene import SUN, Ellipsoid, Shape, courtyard, figure, shade

PHOTOS = 36
LENS = Lens(width=192, height=144, fx=192, fy=192, cx=96, cy=72)
_VISIBLE_CHANGE = 6

Random = np.random.Generator


def two_people(camera: Camera, share: float, rng: Random) -> list[Shape]:
    return passer_by(camera, rng) + passer_by(camera, rng)


def crowd(camera: Camera, share: float, rng: Random) -> list[Shape]:
    places = [
        camera.centre * rng.uniform(0.5, 0.65) + camera.to_world[:3, 0] * rng.uniform(-0.9, 0.9) for _ in range(6)
    ]
    return [part for x, y, _ in places for part in figure(x, y, rng)]


def one_who_lingers(camera: Camera, share: float, rng: Random) -> list[Shape]:
    return figure(1.4, 0.9, np.random.default_rng(1)) if 1 / 3 <= share < 2 / 3 else []


def unseen_casters(camera: Camera, share: float, rng: Random) -> list[Shape]:
    """Far up towards the sun, where no camera looks."""
    places = [np.r_[rng.uniform(-1.5, 1.5, 2), 0] + 12 * SUN for _ in range(2)]
    return [Ellipsoid(tuple(place), (*rng.uniform(0.3, 0.9, 2), 0.4), np.zeros_like) for place in places]


def camouflaged(camera: Camera, share: float, rng: Random) -> list[Shape]:
    """Dressed in the paving."""
    paving = courtyard()[0].paint
    return [replace(part, paint=lambda points: paving(3 * points)) for part in two_people(camera, share, rng)]


def with_statue(camera: Camera, visitors: list[Shape]) -> list[Shape]:
    return courtyard() + figure(0.9, 1.1, np.random.default_rng(2)) + visitors


def with_mirror_ball(camera: Camera, visitors: list[Shape]) -> list[Shape]:
    shapes = courtyard()
    ball = shapes.pop(next(index for index, shape in enumerate(shapes) if isinstance(shape, Ellipsoid)))

    def reflect(points: np.ndarray) -> np.ndarray:
        normals, directions = ball.normals(points), points - camera.centre
        return shade(shapes + visitors, points, directions - 2 * (directions * normals).sum(-1)[:, None] * normals)

    return [*shapes, replace(ball, paint=reflect), *visitors]


@dataclass(frozen=True)
class Case:
    visitors: Callable[[Camera, float, Random], list[Shape]] = two_people
    scene: Callable[[Camera, list[Shape]], list[Shape]] = lambda _, visitors: courtyard() + visitors
    drift: float = 0.0
    """Stops of exposure, either way, over the training photos."""


CASES = {
    "crowd": Case(visitors=crowd),
    "lingering": Case(visitors=one_who_lingers),
    "shadows": Case(visitors=unseen_casters),
    "camouflage": Case(visitors=camouflaged),
    "exposure": Case(drift=0.4),
    "statue": Case(scene=with_statue),
    "mirror": Case(scene=with_mirror_ball),
}


def write_case(folder: Path, case: Case) -> float:
    """Returns the share of the training pixels that distractors change."""
    rng, test = np.random.default_rng(0), list(range(TEST_EVERY // 2, PHOTOS, TEST_EVERY))
    train = [index for index in range(PHOTOS) if index not in test]
    names, poses, covered = [f"{index:04d}.png" for index in range(PHOTOS)], [], []
    for index, name in enumerate(names):
        camera, share = orbit_camera(LENS, index / PHOTOS), index / PHOTOS
        poses.append((camera.to_world @ OPENGL_TO_OPENCV).tolist())
        photo = clean = photograph(case.scene(camera, []), camera)
        if index in train:
            gain = 2 ** (case.drift * (2 * share - 1))
            photo = photograph(case.scene(camera, case.visitors(camera, share, rng)), camera)
            photo, clean = ((gain * picture).round().clip(max=255).astype(np.uint8) for picture in (photo, clean))
        changed = np.abs(photo.astype(int) - clean).max(-1) > _VISIBLE_CHANGE
        covered.append(changed.mean())
        write_png(folder / "images" / name, photo)
        write_png(folder / "truth/clean" / name, clean)
        write_png(folder / "truth/masks" / name, np.where(changed, 0, 255).astype(np.uint8))

    def listing(images: str, *, masked: bool = False) -> dict:
        paths = [f"{images}/{name}" for name in names]
        frames = [
            {"file_path": path, "transform_matrix": pose} | ({"mask_path": f"masks/{name}"} if masked else {})
            for path, pose, name in zip(paths, poses, names, strict=True)
        ]
        split = {"train_filenames": [paths[i] for i in train], "test_filenames": [paths[i] for i in test]}
        return {"w": LENS.width, "h": LENS.height, "fl_x": LENS.fx, "frames": frames} | split

    for name, content in {
        "split.json": {"clutter": train, "extra": test},
        "transforms.json": listing("images"),
        "truth/oracle.json": listing("../images", masked=True),
        "truth/clean.json": listing("clean"),
    }.items():
        (folder / name).write_text(json.dumps(content))
    return sum(covered) / len(train)


def main(output_dir: Path = Path("outputs/hard-cases"), cases: tuple[str, ...] = tuple(CASES)) -> None:
    for name in cases:
        print(json.dumps({"case": name, "covered": round(write_case(output_dir / name, CASES[name]), 3)}), flush=True)


if __name__ == "__main__":
    tyro.cli(main, description=__doc__)
