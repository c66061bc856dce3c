"""`onthego export`: renders, masks and uncertainty in each photo's own pixel grid."""

from pathlib import Path

import numpy as np

from nerfstudio_onthego.core.console import say, track
from nerfstudio_onthego.core.errors import InputError
from nerfstudio_onthego.core.images import read_rgb, write_png
from nerfstudio_onthego.core.undistort import covering_pinhole, warp
from nerfstudio_onthego.plugin.cameras import to_nerfstudio
from nerfstudio_onthego.plugin.runs import open_run
from nerfstudio_onthego.plugin.static_model import StaticModel
from nerfstudio_onthego.uncertainty.masks import distractor_mask, uncertainty_picture

KINDS = ("renders", "masks", "uncertainty")


def export_run(config_path: Path, folder: Path) -> None:
    _, pipeline = open_run(config_path)
    model, data = pipeline.model, pipeline.datamanager
    if not isinstance(model, StaticModel):
        raise InputError(f"{config_path} is not an On-the-go run. Export it with its own method's command.")
    capture = data.dataparser.capture
    # By name, because a split may put a photo in both parts.
    photos = list({photo.name: photo for photo in capture.train + capture.test + capture.unused}.values())
    inputs = {path.parent.resolve() for photo in photos for path in (photo.path, photo.mask_path) if path}
    root = data.config.data if data.config.data.is_dir() else data.config.data.parent
    if folder.resolve() == root or any((folder / kind).resolve() in inputs for kind in KINDS):
        raise InputError(f"{folder} holds the capture itself. Choose another --output-dir.")
    features = data.features if model.uncertainty else None

    for index, photo in enumerate(track(photos, "Exporting")):
        camera, trained = to_nerfstudio([photo.camera]), index < len(capture.train)
        if trained:
            camera.metadata = {"cam_idx": index}
        render = model.get_outputs_for_camera(camera.to(model.device))["rgb"]
        render = (255 * render.numpy(force=True)).round().astype(np.uint8)
        write_png(folder / "renders" / f"{photo.name}.png", render)
        if not (trained and features and model.uncertainty):
            for kind in KINDS[1:]:  # An earlier export's would pass for this run's.
                (folder / kind / f"{photo.name}.png").unlink(missing_ok=True)
            continue
        lens = photo.camera.lens
        pinhole = covering_pinhole(lens)
        straight = model.uncertainty.beta_map(features.grid(index), pinhole.height, pinhole.width)
        beta, threshold = warp(straight.numpy(force=True), pinhole, lens), float(model.uncertainty.threshold)
        distractors = distractor_mask(beta / threshold, render, read_rgb(photo.path, (lens.width, lens.height)))
        write_png(folder / "masks" / f"{photo.name}.png", np.where(distractors, 0, 255).astype(np.uint8))
        write_png(folder / "uncertainty" / f"{photo.name}.png", uncertainty_picture(beta))
    say(f"Exported {len(photos)} views to {folder}")
