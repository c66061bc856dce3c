"""What the `u4d` command does."""

from copy import deepcopy
from pathlib import Path

import numpy as np
from nerfstudio.scripts import train

from nerfstudio_onthego.core.console import say
from nerfstudio_onthego.core.errors import InputError
from nerfstudio_onthego.core.images import read_rgb, write_png
from nerfstudio_onthego.plugin.runs import open_run
from u4d_method.demo.rig import write_rig
from u4d_method.export.files import export
from u4d_method.export.reconstruction import Reconstruction
from u4d_method.export.render import Renderer
from u4d_method.plugin.method import RigRunConfig, u4d
from u4d_method.rig.projection import rays


def export_run(config_path: Path, folder: Path) -> Reconstruction:
    config, pipeline = open_run(config_path)
    if not isinstance(config, RigRunConfig):
        raise InputError(f"{config_path} is a run of {config.method_name}. Export it with onthego export.")
    data = pipeline.datamanager.config
    if folder.resolve() == (data.data if data.data.is_dir() else data.data.parent):
        raise InputError(f"{folder} is the rig itself, whose masks/ are input. Choose another --output-dir.")
    reconstruction = pipeline.datamanager.dataparser.reconstruction
    export(reconstruction, folder, workers=data.settings.workers)
    say(f"Wrote meshes/, masks/, depth/, flow/ and scene.json to {folder}")
    return reconstruction


def run_demo(folder: Path, frames: int) -> None:
    if frames < 2:
        raise InputError("The demo needs at least two frames. Raise --frames.")
    say("The demo's figures are dolls that the networks do not take for people, so it brings rough masks and joints.")
    config = deepcopy(u4d.config)
    config.data, config.output_dir, config.experiment_name = folder / f"rig-{frames}", folder, "dolls"
    if not config.data.exists():
        write_rig(config.data, frames=frames)
    train.main(config)
    config_path = config.get_base_dir() / "config.yml"
    result = export_run(config_path, folder / "export")
    shown = np.linspace(0, frames - 1, 4).astype(int).tolist()
    write_png(folder / "people.png", np.hstack([_column(result, frame) for frame in shown]))
    say(f"The video, the coloured meshes and their identities: {folder / 'people.png'}")
    say(f"Scrub through it with: ns-viewer --load-config {config_path}")


def _column(result: Reconstruction, frame: int) -> np.ndarray:
    camera, surfaces = result.camera(0, frame), result.surfaces(frame)
    directions = rays(camera, camera.lens.pixel_centres()).reshape(-1, 3)
    found = Renderer(surfaces, [surface.category for surface in surfaces])(camera.centre, directions)
    shading = np.abs(found["normal"] @ camera.to_world[:3, 2:3])
    photo = read_rgb(result.image_path(0, frame))
    drawn = [
        (255 * image).astype(np.uint8).reshape(photo.shape) for image in (found["rgb"], found["instance"] * shading)
    ]
    return np.vstack([photo, *drawn])
