"""`ns-train u4d` on a small generated take, and on one ten times as long. Prints a line of JSON each."""

import json
import resource
import shutil
import tempfile
import time
from pathlib import Path

import tyro
from measure import run

from nerfstudio_onthego.core.video import decode_video
from u4d_method.api import load
from u4d_method.demo.rig import write_rig, write_video


def write_loop(short: Path, folder: Path, frames: int) -> None:
    """The take played forwards and backwards, so that as much happens in each frame however long it is."""
    shutil.copytree(short, folder, ignore=shutil.ignore_patterns("*.mp4", "*.png", "*.json"))
    for video in short.glob("videos/*.mp4"):
        images = list(decode_video(video))
        last = len(images) - 1
        order = [last - abs(frame % (2 * last) - last) for frame in range(frames)]
        write_video(folder / "videos" / video.name, [images[frame] for frame in order])
        for pattern in ("keypoints/{}/{:06d}_keypoints.json", "masks/{}/{:06d}.png"):
            for number, frame in enumerate(order):
                if (source := short / pattern.format(video.stem, frame)).exists():
                    shutil.copyfile(source, folder / pattern.format(video.stem, number))


def main(frames: int = 8, output_dir: Path = Path("outputs/benchmarks")) -> None:
    output_dir.mkdir(parents=True, exist_ok=True)
    root = Path(tempfile.mkdtemp(prefix="long-takes-", dir=output_dir))
    write_rig(root / "source", frames=frames, cameras=3, width=160, height=144)
    for length in (frames, 10 * frames):
        rig, folder = root / f"rig-{length}", root / f"run-{length}"
        write_loop(root / "source", rig, length)
        before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
        flags = ("--data", rig, "--output-dir", folder, "--pipeline.datamanager.settings.workers", 1)
        cost = run("ns-train", "u4d", *flags, log=folder / "train.log")
        seconds = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before
        (config,), (checkpoint,) = folder.glob("*/*/*/config.yml"), folder.rglob("*.ckpt")
        load(config).render("cam0", 0)  # Loads the kernels.
        began = time.process_time()
        opened = load(config)
        opened.render("cam0", length - 1)
        result = {
            "frames": length,
            "processor_seconds": round(seconds, 1),
            "gigabytes": round(cost.gigabytes, 2),
            "checkpoint_bytes": checkpoint.stat().st_size,
            "seconds_to_open_and_draw": round(time.process_time() - began, 3),
            "instances": len(opened.instances),
        }
        print(json.dumps(result), flush=True)


if __name__ == "__main__":
    tyro.cli(main, description=__doc__)
