"""`u4d demo`."""

import shlex
from copy import deepcopy
from pathlib import Path

import numpy as np

from nerfstudio_onthego.core.console import say
from nerfstudio_onthego.core.errors import InputError
from nerfstudio_onthego.core.images import write_png
from nerfstudio_onthego.plugin.runs import train_run
from u4d_method.api import Run, load
from u4d_method.demo.rig import write_rig
from u4d_method.export.overview import sample_frames
from u4d_method.plugin.method import u4d


def run_demo(folder: Path, frames: int) -> None:
    if frames < 2:
        raise InputError("The demo needs at least two frames. Raise --frames.")
    say("The demo's figures are dolls that the networks do not take for people, so it brings rough masks and joints.")
    config = deepcopy(u4d.config)
    config.data, config.output_dir, config.experiment_name = folder / f"rig-{frames}", folder, "dolls"
    if not config.data.exists():
        write_rig(config.data, frames=frames)
    run = load(train_run(config))
    run.export(folder / "export")
    write_png(folder / "people.png", contact_sheet(run))
    say(f"The video, the coloured meshes and their identities: {folder / 'people.png'}")
    say(f"The animation and the report: {folder / 'export'}")
    say(f"Play it with: ns-viewer --load-config {shlex.quote(str(run.config_path))}")


def contact_sheet(run: Run) -> np.ndarray:
    """Four frames of the first camera, above the meshes in their own colours and in those of their ids."""
    camera, frames = run.cameras[0], sample_frames(run.frames, 4)
    columns = (
        [run.photo(camera, frame), run.render(camera, frame), run.render(camera, frame, colouring="instance")]
        for frame in frames
    )
    return np.hstack([np.vstack(column) for column in columns])
