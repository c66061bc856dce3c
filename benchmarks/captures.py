"""Train, export and score On-the-go on the test captures, and time stock nerfacto in the same run.

Prints a line of JSON a run. Each run starts with an empty cache; model downloads and compiled kernels are warm.
"""

import json
import tempfile
from pathlib import Path
from typing import Any, get_args

import numpy as np
import tyro
from measure import SHARED, referee, run
from PIL import Image

from nerfstudio_onthego.uncertainty.config import Ablation

_OFF = ("--pipeline.model.use-uncertainty", "False")
_PAPER = ("--pipeline.model.uncertainty.recipe", "paper")
VARIANTS: dict[str, tuple[str, tuple[str, ...]]] = {
    "default": ("", ()),
    "off": ("", _OFF),
    "oracle": ("truth/oracle.json", _OFF),
    "clean": ("truth/clean.json", ()),
    "clean-off": ("truth/clean.json", _OFF),
    "gated": ("", ("--pipeline.model.uncertainty.recipe", "gated")),
    "paper": ("", _PAPER),
    **{f"stride-{stride}": ("", (*_PAPER, "--pipeline.datamanager.patch-stride", stride)) for stride in "128"},
    **{name: ("", (*_PAPER, "--pipeline.model.uncertainty.ablation", name)) for name in get_args(Ablation)[1:]},
}
"""The listing to train on and the flags, by name."""


def measure(method: str, capture: Path, variant: str, extra: list[str], tools: Path, folder: Path) -> dict[str, Any]:
    listing, flags = VARIANTS[variant]
    cost = run(
        "ns-train",
        method,
        "--data",
        capture / listing,
        "--output-dir",
        folder,
        *flags,
        *extra,
        log=folder / "train.log",
    )
    (config,) = folder.glob("*/*/*/config.yml")
    export = run(
        "onthego", "export", "--load-config", config, "--output-dir", folder / "export", log=folder / "export.log"
    )
    timing = json.loads(config.with_name("timing.json").read_text())
    scores = referee(tools / "score_capture.py", capture, folder / "export")
    if variant == "clean":  # The scorer's true masks are those of the cluttered photos.
        masks = [np.asarray(Image.open(path)) == 0 for path in (folder / "export/masks").glob("*.png")]
        scores = {"psnr": scores["psnr"], "ssim": scores["ssim"], "masked": round(float(np.mean(masks)), 4)}
    return scores | {
        "seconds": round(cost.seconds),
        "gigabytes": round(cost.gigabytes, 2),
        "steps": timing["steps"],
        "rays_per_second": round(timing["steps"] * timing["rays_per_step"] / timing["seconds"]),
        "export_seconds": round(export.seconds),
    }


def main(
    method: str = "onthego",
    captures: tuple[str, ...] = ("fox-high", "bonsai-medium", "church-low"),
    variants: tuple[str, ...] = ("default", "off"),
    steps: int = 0,
    seed: int = 42,
    feature_tokens: int = 0,
    data: Path | None = None,
    baseline: bool = True,
    shared: Path = SHARED,
    output_dir: Path = Path("outputs/benchmarks"),
) -> None:
    if unknown := set(variants) - set(VARIANTS):
        raise SystemExit(f"There is no variant {unknown.pop()}. Choose from: {' '.join(VARIANTS)}")
    tools, real, stock = shared / "tools", shared / "data/captures", None
    extra = ["--max-num-iterations", str(steps), "--machine.seed", str(seed)]
    extra += ["--pipeline.datamanager.feature-tokens", str(feature_tokens)]
    output_dir.mkdir(parents=True, exist_ok=True)
    if baseline:
        stock = referee(tools / "stock_nerfacto.py", real / "fox-high/truth/plain.json")
        print(json.dumps({"method": "nerfacto"} | stock), flush=True)
    warm_up = Path(tempfile.mkdtemp(prefix="warm-up-", dir=output_dir))
    flags = "--max-num-iterations", 3, "--pipeline.datamanager.feature-tokens", 16, "--output-dir", warm_up
    run("ns-train", method, "--data", real / "church-low", *flags, log=warm_up / "train.log")
    for capture in captures:
        for variant in variants:
            folder = Path(tempfile.mkdtemp(prefix=f"{method}-{capture}-{variant}-", dir=output_dir))
            result = measure(method, (data or real) / capture, variant, extra, tools, folder)
            if stock:
                result["stock_steps"] = round(result["seconds"] / stock["step_seconds"], 1)
                result["speed_up"] = round(result["rays_per_second"] / stock["rays_per_second"], 1)
            print(json.dumps({"method": method, "capture": capture, "variant": variant} | result), flush=True)


if __name__ == "__main__":
    tyro.cli(main, description=__doc__)
