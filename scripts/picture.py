"""Make docs/demo.jpg, the README's picture, from the generated scenes that `make demo` leaves in outputs/."""

from pathlib import Path

import numpy as np
import open3d
import tyro
from PIL import Image, ImageDraw, ImageFont, ImageOps

from nerfstudio_onthego.capture.layouts import read_capture
from nerfstudio_onthego.core.cameras import Camera
from nerfstudio_onthego.core.files import read_json
from nerfstudio_onthego.core.images import read_rgb
from u4d_method import api

TILE = (320, 240)
GAP, CAPTION = 6, 30
PAPER, INK = (24, 26, 30), (225, 228, 232)


def courtyard_row(demo: Path) -> dict[str, np.ndarray]:
    """Of the photos from the middle of the walk, the most covered."""
    export, photos = demo / "courtyard-export", read_capture(demo / "courtyard-photos").train
    masked = {score["name"]: score["masked"] for score in read_json(export / "scores.json")["photos"]}
    photo = max(photos[len(photos) // 3 : -len(photos) // 3], key=lambda photo: masked[photo.name])
    mask, render = (read_rgb(export / kind / f"{photo.name}.png") for kind in ("masks", "renders"))
    return {
        "On-the-go: a photo": photo.read(),
        "its distractors": np.where(mask, photo.read(), photo.read() // 3 + np.uint8([170, 0, 93])),
        "the static scene": render,
        "its mesh": shaded(export / "mesh.ply", photo.camera),
    }


def shaded(ply: Path, camera: Camera) -> np.ndarray:
    scene = open3d.t.geometry.RaycastingScene()
    scene.add_triangles(open3d.t.io.read_triangle_mesh(str(ply)))
    directions = Camera(camera.lens.resized(*TILE), camera.to_world).directions(
        camera.lens.resized(*TILE).pixel_centres()
    )
    rays = np.dstack([np.broadcast_to(camera.centre, directions.shape), directions]).astype(np.float32)
    normals = scene.cast_rays(rays)["primitive_normals"].numpy()
    light = 0.7 * np.array([0, 0, 1]) - 0.6 * camera.to_world[:3, 2] - 0.35 * camera.to_world[:3, 0]
    grey = 60 + 175 * (normals @ light / np.linalg.norm(light)).clip(0)
    return np.where(normals.any(-1, keepdims=True), grey[..., None], PAPER).astype(np.uint8)


def people_row(demo: Path) -> dict[str, np.ndarray]:
    run = api.load(max(demo.glob("*/u4d/*/config.yml")))
    camera, early, late = run.cameras[0], run.frames // 8, run.frames - 1
    return {
        f"U4D: one of {len(run.cameras)} videos": run.photo(camera, early),
        "a mesh a person": run.render(camera, early),
        "labelled": run.render(camera, early, colouring="instance"),
        "and tracked": run.render(camera, late, colouring="instance"),
    }


def main(outputs: Path = Path("outputs"), picture: Path = Path("docs/demo.jpg")) -> None:
    rows = courtyard_row(outputs / "demo"), people_row(outputs / "u4d-demo")
    width, height = TILE[0] + GAP, TILE[1] + CAPTION
    sheet = Image.new("RGB", (4 * width + GAP, 2 * height + GAP), PAPER)
    for y, row in enumerate(rows):
        for x, (label, pixels) in enumerate(row.items()):
            tile = ImageOps.fit(Image.fromarray(pixels), TILE, Image.Resampling.LANCZOS)
            sheet.paste(tile, (GAP + x * width, CAPTION + y * height))
            ImageDraw.Draw(sheet).text((GAP + x * width, 6 + y * height), label, INK, ImageFont.load_default(17))
    sheet.save(picture, quality=88, optimize=True)


if __name__ == "__main__":
    tyro.cli(main, description=__doc__)
