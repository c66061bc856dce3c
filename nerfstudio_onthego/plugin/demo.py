"""The demo's steps: generate, train, export, and lay the results side by side."""

import shlex
from copy import deepcopy
from pathlib import Path

import numpy as np

from nerfstudio_onthego.api import load
from nerfstudio_onthego.core.console import say
from nerfstudio_onthego.core.images import read_rgb, write_png
from nerfstudio_onthego.demo.capture import write_capture
from nerfstudio_onthego.plugin.field_method import onthego
from nerfstudio_onthego.plugin.runs import train_run

SHOWN_PHOTOS = 4
ZOOM = 2
_CAPTURE, _EXPORT = "courtyard-photos", "courtyard-export"


def run_demo(folder: Path, steps: int) -> None:
    config = deepcopy(onthego.config)
    config.data, config.output_dir, config.experiment_name = folder / _CAPTURE, folder, "courtyard"
    config.max_num_iterations = steps
    write_capture(config.data)
    config_path = train_run(config)
    load(config_path).export(folder / _EXPORT, mesh=True)

    names = sorted(path.name for path in (folder / _EXPORT / "masks").glob("*.png"))
    shown = names[:: len(names) // SHOWN_PHOTOS][:SHOWN_PHOTOS]
    rows = [
        np.hstack([read_rgb(folder / kind / name) for name in shown])
        for kind in (f"{_CAPTURE}/images", f"{_EXPORT}/renders")
    ]
    write_png(folder / "before-after.png", np.vstack(rows).repeat(ZOOM, axis=0).repeat(ZOOM, axis=1))
    say(f"Photos above, the static scene below: {folder / 'before-after.png'}")
    say(f"The report and the mesh: {folder / _EXPORT}")
    say(f"Look around in it with: ns-viewer --load-config {shlex.quote(str(config_path))}")
