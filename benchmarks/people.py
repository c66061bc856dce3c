"""Reconstruct, export and score the test rigs with U4D, and time stock masking in the same run.

Prints a line of JSON a rig. Each run starts with an empty cache; model downloads and compiled kernels are warm.
"""

import json
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import psutil
import tyro
from measure import SHARED, referee, run

from u4d_method.export.reconstruction import Reconstruction
from u4d_method.rig.reader import read_rig

WHOLE_TAKE = ("Decoding", "Reading keypoints", "Reading masks", "Tracking meshes", "Between stages")


@contextmanager
def children_memory() -> Iterator[list[float]]:
    """Gigabytes resident in all child processes together, twice a second: U4D works in several."""
    samples, done = [0.0], threading.Event()

    def watch() -> None:
        while not done.wait(0.5):
            with suppress(psutil.NoSuchProcess):
                samples.append(sum(child.memory_info().rss for child in psutil.Process().children(True)) / 1e9)

    threading.Thread(target=watch, daemon=True).start()
    try:
        yield samples
    finally:
        done.set()


def scaling(stages: dict[str, dict[str, float]]) -> dict[str, float]:
    """What many workers would make of a take so long that only the jobs that span all of it limit them."""
    total = sum(timing["work"] for timing in stages.values())

    def seconds(workers: float) -> float:
        return sum(max(t["work"] / workers, t["longest"] * (name in WHOLE_TAKE)) for name, t in stages.items())

    speed_ups = {f"speed_up_on_{count}": round(total / seconds(count), 1) for count in (16, 64)}
    return {"serial_share": round(seconds(float("inf")) / total, 3)} | speed_ups


def measure(rig: Path, tools: Path, folder: Path) -> dict[str, Any]:
    with children_memory() as gigabytes:
        cost = run("ns-train", "u4d", "--data", rig, "--output-dir", folder, log=folder / "train.log")
    (config,) = folder.glob("*/*/*/config.yml")
    export = run("u4d", "export", "--load-config", config, "--output-dir", folder / "export", log=folder / "export.log")
    scores = referee(tools / "score_people.py", rig, folder / "export") if (rig / "truth").is_dir() else {}
    stages = Reconstruction(config.parent / "reconstruction").log["stages"]
    return (
        scores
        | scaling(stages)
        | {
            "seconds": round(cost.seconds),
            "gigabytes": round(max(*gigabytes, cost.gigabytes), 2),
            "export_seconds": round(export.seconds),
            "stage_seconds": {name: round(timing["elapsed"]) for name, timing in stages.items()},
        }
    )


def main(
    rigs: tuple[str, ...] = ("duet", "trio", "basketball", "beam"),
    baseline: bool = True,
    shared: Path = SHARED,
    output_dir: Path = Path("outputs/benchmarks"),
) -> None:
    tools, data, stock = shared / "tools", shared / "data/people", None
    output_dir.mkdir(parents=True, exist_ok=True)
    if baseline:
        stock = referee(tools / "stock_masks.py", data / "duet/videos/cam00.mp4")
        print(json.dumps({"method": "stock masking"} | stock), flush=True)
        warm_up = Path(tempfile.mkdtemp(prefix="warm-up-", dir=output_dir))
        run("u4d", "demo", "--frames", 2, "--output-dir", warm_up, log=warm_up / "demo.log")
    for name in rigs:
        result = measure(data / name, tools, Path(tempfile.mkdtemp(prefix=f"u4d-{name}-", dir=output_dir)))
        if stock:
            rig = read_rig(data / name)
            images = len(rig.feeds) * rig.frames
            result["of_stock_masking"] = round(result["seconds"] / (stock["seconds_per_image"] * images), 2)
        print(json.dumps({"method": "u4d", "rig": name} | result), flush=True)


if __name__ == "__main__":
    tyro.cli(main, description=__doc__)
