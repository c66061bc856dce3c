"""The splats' time to 18.5 dB on the clean fox, and the frame rate of trained runs, against stock nerfacto's step.

Prints a line of JSON a figure. `captures.py --method onthego-splat` leaves runs for --runs, and measures the rest.
"""

import contextlib
import json
import sys
import tempfile
import time
from copy import deepcopy
from pathlib import Path
from typing import Any

import numpy as np
import tyro
from measure import SHARED, referee
from nerfstudio.engine.callbacks import TrainingCallbackLocation

from nerfstudio_onthego.core.cameras import Camera, Lens
from nerfstudio_onthego.plugin.cameras import to_nerfstudio
from nerfstudio_onthego.plugin.runs import open_run
from nerfstudio_onthego.plugin.splat_method import onthego_splat

STOCK_PSNR = 18.5
"""What ten minutes of stock nerfacto reach on the clean fox."""


def time_to_stock_quality(capture: Path, folder: Path) -> dict[str, Any]:
    """The default schedule without uncertainty. The clock runs in training steps only, the first included."""
    config = deepcopy(onthego_splat.config)
    config.pipeline.datamanager.data, config.pipeline.model.use_uncertainty = capture, False
    config.output_dir, config.vis = folder, "tensorboard"
    config.set_timestamp()
    config.save_config()
    trainer, seconds = config.setup(local_rank=0, world_size=1), 0.0
    began = time.perf_counter()
    trainer.setup()
    set_up = time.perf_counter() - began
    for step in range(config.max_num_iterations):
        began = time.perf_counter()
        for callback in trainer.callbacks:
            callback.run_callback_at_location(step, TrainingCallbackLocation.BEFORE_TRAIN_ITERATION)
        trainer.train_iteration(step)
        for callback in trainer.callbacks:
            callback.run_callback_at_location(step, TrainingCallbackLocation.AFTER_TRAIN_ITERATION)
        seconds += time.perf_counter() - began
        if step % 10 == 9 and (psnr := trainer.pipeline.get_average_eval_image_metrics()["psnr"]) > STOCK_PSNR:
            return {"steps": step + 1, "psnr": round(psnr, 2), "seconds": seconds, "set_up_seconds": round(set_up, 1)}
    sys.exit(f"The run never reached {STOCK_PSNR} dB.")


def frame_time(run: Path) -> dict[str, Any]:
    """The viewer's call at 640×480, from every training pose, with the photo's angle of view along its longer side."""
    pipeline, seconds = open_run(run)[1], []
    for photo in pipeline.datamanager.dataparser.capture.train:
        lens = photo.camera.lens
        focal = lens.fx * 640 / max(lens.width, lens.height)
        frame = Lens(width=640, height=480, fx=focal, fy=focal, cx=320, cy=240)
        camera = to_nerfstudio([Camera(frame, photo.camera.to_world)]).to(pipeline.device)
        began = time.perf_counter()
        pipeline.model.get_outputs_for_camera(camera)["rgb"].cpu()
        seconds.append(time.perf_counter() - began)
    return {"gaussians": pipeline.model.num_points, "seconds": np.mean(seconds), "slowest": round(max(seconds), 4)}


def main(runs: tuple[Path, ...] = (), shared: Path = SHARED) -> None:
    fox = shared / "data/captures/fox-high/truth"
    stock = referee(shared / "tools/stock_nerfacto.py", fox / "plain.json")
    print(json.dumps({"method": "nerfacto"} | stock), flush=True)
    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(sys.stderr):
        figures = {f"to {STOCK_PSNR} dB": time_to_stock_quality(fox / "clean.json", Path(folder))}
        figures |= {f"frame of {run}": frame_time(run) for run in runs}
    for name, result in figures.items():
        seconds = result["seconds"]
        ratios = {"seconds": round(seconds, 4), "stock_steps": round(seconds / stock["step_seconds"], 4)}
        print(json.dumps({"figure": name} | result | ratios))


if __name__ == "__main__":
    tyro.cli(main, description=__doc__)
