"""Train and score every scene of the On-the-go or RobustNeRF data set, in a folder that you have downloaded.

Prints a Markdown table. Scenes that are done are not trained again, so the command can be stopped and repeated.
"""

import json
import math
import time
from pathlib import Path
from statistics import fmean
from typing import Literal

import tyro
from nerfstudio.scripts.eval import ComputePSNR

from nerfstudio_onthego import api
from nerfstudio_onthego.capture.layouts import read_capture
from nerfstudio_onthego.core.errors import InputError, exit_on_input_error
from nerfstudio_onthego.core.files import atomic_path, read_json

PUBLISHED_SIDE = 504
"""Both papers halve their photos until the longer side is about this: by 8, or by 4 for the HD scenes."""
COLUMNS = {"psnr": ".2f", "ssim": ".3f", "lpips": ".3f", "minutes": ".1f"}


def find_scenes(folder: Path) -> list[Path]:
    homes = {
        path.parent
        for mark in ("transforms.json", "sparse")
        for depth in range(3)
        for path in folder.glob("*/" * depth + mark)
    }
    if not homes:
        raise InputError(f"{folder} holds no scene with a transforms.json or a sparse/. Unpack the data set there.")
    return sorted(home for home in homes if not homes.intersection(home.parents))


def published_downscale(scene: Path) -> int:
    capture = read_capture(scene)
    if not capture.test:
        raise InputError(f"{scene} names no test photos. Restore its split.json or its files' names, or remove it.")
    lens = capture.train[0].camera.lens
    return 2 ** max(round(math.log2(max(lens.width, lens.height) / PUBLISHED_SIDE)), 0)


@exit_on_input_error()
def main(
    folder: Path,
    /,
    method: Literal["onthego", "onthego-splat"] = "onthego-splat",
    use_uncertainty: bool = True,
    steps: int | None = None,
    output_dir: Path = Path("outputs/public"),
) -> None:
    scenes = {scene: published_downscale(scene) for scene in find_scenes(folder.resolve())}
    variant = "-".join([method, "on" if use_uncertainty else "off", str(steps or "default")])
    rows = {}
    for scene, downscale in scenes.items():
        name = scene.relative_to(folder.resolve().parent)
        home = output_dir / variant / name
        if not (home / "result.json").exists():
            began = time.perf_counter()
            options = {"steps": steps, "downscale": downscale, "use_uncertainty": use_uncertainty}
            run = api.train(scene, output_dir=home, method=method, **options)
            minutes = (time.perf_counter() - began) / 60
            ComputePSNR(run.config_path, home / "eval.json").main()
            with atomic_path(home / "result.json") as scratch:
                scratch.write_text(json.dumps(read_json(home / "eval.json")["results"] | {"minutes": minutes}))
        rows[name.as_posix()] = read_json(home / "result.json")
    columns = [column for column in COLUMNS if all(column in row for row in rows.values())]
    rows["mean"] = {column: fmean(row[column] for row in rows.values()) for column in columns}
    print(f"| {variant} | {' | '.join(columns)} |\n|{'---|' * (1 + len(columns))}")
    for label, row in rows.items():
        print(f"| {label} | {' | '.join(format(row[column], COLUMNS[column]) for column in columns)} |")


if __name__ == "__main__":
    tyro.cli(main, description=__doc__)
