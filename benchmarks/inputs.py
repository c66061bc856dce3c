"""Input without preparation: poses from bare photos, videos from one command, and memory with 1,000 large photos.

Prints a line of JSON a figure. `videos` also writes `<name>.png`: frames of the video, of ours and of D²NeRF's result.
"""

import contextlib
import json
import shutil
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal

import cv2
import numpy as np
import tyro
from measure import SHARED, referee, run
from PIL import Image
from scipy.spatial.transform import Rotation
from skimage.transform import SimilarityTransform

from nerfstudio_onthego.capture.layouts import Unposed, read_capture
from nerfstudio_onthego.capture.poses import stored
from nerfstudio_onthego.core.errors import InputError
from nerfstudio_onthego.core.images import read_rgb, write_png
from nerfstudio_onthego.core.video import decode_video

Figures = Iterator[dict[str, Any]]

POSED = ("raw/fox", "captures/fox-high", "captures/bonsai-medium", "captures/church-low")
LARGE_SIZE, LARGE_COUNT, LARGE_DISTINCT = (2592, 4608), 1000, 10


def recovered(capture: Path, cache: Path) -> Path:
    """The folder of poses for a capture's training photos alone."""
    with contextlib.redirect_stdout(sys.stderr):
        return stored.recover_cached(
            Unposed(tuple(photo.path for photo in read_capture(capture).train)), capture, cache
        )


def poses(data: Path, folder: Path, captures: tuple[str, ...]) -> Figures:
    """Angles to the published poses, after the similarity that best aligns the cameras' centres."""
    for name in captures:
        shutil.rmtree(folder / name, ignore_errors=True)
        began = time.perf_counter()
        try:
            ours = stored.read_recovered(recovered(data / name, folder / name), data / name).train
        except InputError as error:
            yield {"capture": name, "refused": str(error)}
            continue
        seconds, truth = time.perf_counter() - began, {photo.name: photo for photo in read_capture(data / name).train}
        found, true = (
            np.array([photo.camera.to_world for photo in photos])
            for photos in (ours, [truth[one.name] for one in ours])
        )
        alignment = SimilarityTransform.from_estimate(found[:, :3, 3], true[:, :3, 3])
        aligned = Rotation.from_matrix(alignment.params[:3, :3] @ found[:, :3, :3] / alignment.scale)
        angles = np.degrees((aligned.inv() * Rotation.from_matrix(true[:, :3, :3])).magnitude())
        counts = {"photos": len(truth), "placed": len(ours), "within_1_degree": int((angles < 1).sum())}
        errors = {"median_degrees": round(float(np.median(angles)), 2), "worst_degrees": round(angles.max(), 2)}
        yield {"capture": name, **counts, **errors, "seconds": round(seconds, 1)}


def video(data: Path, folder: Path, name: str, stock_step: float) -> Figures:
    """The whole command, with nothing cached."""
    shutil.rmtree(folder / name, ignore_errors=True)
    flags = "--data", data / "raw" / name / "video.mp4", "--output-dir", folder / name
    cost = run("ns-train", "onthego-splat", *flags, log=folder / f"{name}.log")
    yield {"video": name, "seconds": round(cost.seconds), "stock_steps": round(cost.seconds / stock_step, 1)}


def comparison(data: Path, folder: Path, name: str) -> Figures:
    """Detail is the mean absolute Laplacian as a share of the video's. Both are judged where our mask says static."""
    (config,), export = (folder / name).glob("*/onthego-splat/*/config.yml"), folder / name / "export"
    run("onthego", "export", "--load-config", config, "--output-dir", export, log=folder / f"{name}-export.log")
    frames, theirs = (list(decode_video(data / "raw" / name / file)) for file in ("video.mp4", "d2nerf_static.mp4"))
    renders = sorted((export / "renders").glob("*.png"))
    rows = np.array([(frames[int(path.stem)], read_rgb(path), theirs[int(path.stem)]) for path in renders])
    static = np.array([read_rgb(export / "masks" / path.name)[..., 0] > 0 for path in renders])
    write_png(folder / f"{name}.png", np.hstack([np.vstack(row) for row in rows[:: len(rows) // 6 + 1]]))

    def detail(pictures: np.ndarray) -> float:
        grey = (cv2.cvtColor(picture, cv2.COLOR_RGB2GRAY) for picture in pictures)
        return float(np.abs([cv2.Laplacian(picture, cv2.CV_16S) for picture in grey])[static].mean())

    for method, pictures in ("onthego-splat", rows[:, 1]), ("D2NeRF", rows[:, 2]):
        psnr = -10 * np.log10(np.square((pictures[static].astype(np.float32) - rows[:, 0][static]) / 255).mean())
        share = detail(pictures) / detail(rows[:, 0])
        yield {"video": name, "method": method, "psnr": round(float(psnr), 2), "detail": round(share, 3)}


def memory(data: Path, folder: Path, methods: tuple[str, ...], steps: int) -> Figures:
    """Links to a few enlarged photos of the fox. Each link is read, undistorted and held by itself."""
    solved = recovered(data / POSED[0], folder / POSED[0])
    header = json.loads((solved / "transforms.json").read_text())
    distinct = header["frames"][:: len(header["frames"]) // LARGE_DISTINCT]
    with tempfile.TemporaryDirectory(dir=folder) as temporary:
        capture, header["frames"] = Path(shutil.copytree(solved, Path(temporary, "large"))), []
        for index in range(LARGE_COUNT):
            frame, path = distinct[index % len(distinct)], capture / f"{index:04d}.jpg"
            if index < len(distinct):
                Image.open(data / POSED[0] / frame["file_path"]).resize(LARGE_SIZE).save(path, quality=90)
            else:
                path.hardlink_to(capture / f"{index % len(distinct):04d}.jpg")
            header["frames"].append(frame | {"file_path": path.name})
        (capture / "transforms.json").write_text(json.dumps(header))
        for method in methods:
            flags = "--data", capture, "--output-dir", Path(temporary, "outputs"), "--max-num-iterations", steps
            cost = run("ns-train", method, *flags, log=folder / f"large-{method}.log")
            yield {"method": method, "photos": LARGE_COUNT, "steps": steps, "gigabytes": round(cost.gigabytes, 2)}


def main(
    figures: tuple[Literal["poses", "videos", "comparison", "memory"], ...] = (
        "poses",
        "videos",
        "comparison",
        "memory",
    ),
    captures: tuple[str, ...] = POSED,
    videos: tuple[str, ...] = ("balloon", "pick"),
    methods: tuple[str, ...] = ("onthego-splat", "onthego"),
    memory_steps: int = 60,
    stock_step: float | None = None,
    output_dir: Path = Path("outputs/benchmarks/inputs"),
    shared: Path = SHARED,
) -> None:
    """`stock_step` is in seconds, and is timed here unless it is given. `comparison` needs the runs of `videos`."""
    data, folder, jobs = shared.resolve() / "data", output_dir.resolve(), []
    if "poses" in figures:
        jobs.append(poses(data, folder, captures))
    if "videos" in figures:
        plain = data / "captures/fox-high/truth/plain.json"
        stock_step = stock_step or referee(shared / "tools/stock_nerfacto.py", plain)["step_seconds"]
        jobs += [video(data, folder, name, stock_step) for name in videos]
    if "comparison" in figures:
        jobs += [comparison(data, folder, name) for name in videos]
    if "memory" in figures:
        jobs.append(memory(data, folder, methods, memory_steps))
    for job in jobs:
        for figure in job:
            print(json.dumps(figure), flush=True)


if __name__ == "__main__":
    tyro.cli(main)
