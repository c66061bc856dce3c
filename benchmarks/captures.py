"""Train, export and score On-the-go on the test captures, and time stock nerfacto in the same run.

Prints a line of JSON a run. Each run starts with an empty cache; model downloads and compiled kernels are warm.
"""

import json
import tempfile
from pathlib import Path
from typing import Any, Literal

import tyro
from measure import SHARED, referee, run

Variant = Literal["default", "off", "paper", "oracle", "clean", "clean-off"]

_OFF = ("--pipeline.model.use-uncertainty", "False")
VARIANTS: dict[Variant, tuple[str, tuple[str, ...]]] = {
    "default": ("", ()),
    "off": ("", _OFF),
    "paper": ("", ("--pipeline.model.uncertainty.recipe", "paper")),
    "oracle": ("truth/oracle.json", _OFF),
    "clean": ("truth/clean.json", ()),
    "clean-off": ("truth/clean.json", _OFF),
}


def measure(method: str, capture: Path, variant: Variant, tools: Path, folder: Path) -> dict[str, Any]:
    listing, flags = VARIANTS[variant]
    cost = run(
        "ns-train", method, "--data", capture / listing, "--output-dir", folder, *flags, log=folder / "train.log"
    )
    (config,) = folder.glob("*/*/*/config.yml")
    export = run(
        "onthego", "export", "--load-config", config, "--output-dir", folder / "export", log=folder / "export.log"
    )
    timing = json.loads(config.with_name("timing.json").read_text())
    return referee(tools / "score_capture.py", capture, folder / "export") | {
        "seconds": round(cost.seconds),
        "gigabytes": round(cost.gigabytes, 2),
        "steps": timing["steps"],
        "rays_per_second": round(timing["steps"] * timing["rays_per_step"] / timing["seconds"]),
        "export_seconds": round(export.seconds),
    }


def main(
    method: str = "onthego",
    captures: tuple[str, ...] = ("fox-high", "bonsai-medium", "church-low"),
    variants: tuple[Variant, ...] = ("default", "off"),
    baseline: bool = True,
    shared: Path = SHARED,
    output_dir: Path = Path("outputs/benchmarks"),
) -> None:
    tools, data, stock = shared / "tools", shared / "data/captures", None
    output_dir.mkdir(parents=True, exist_ok=True)
    if baseline:
        stock = referee(tools / "stock_nerfacto.py", data / "fox-high/truth/plain.json")
        print(json.dumps({"method": "nerfacto"} | stock), flush=True)
    warm_up = Path(tempfile.mkdtemp(prefix="warm-up-", dir=output_dir))
    flags = "--max-num-iterations", 3, "--pipeline.datamanager.feature-tokens", 16, "--output-dir", warm_up
    run("ns-train", method, "--data", data / "church-low", *flags, log=warm_up / "train.log")
    for capture in captures:
        for variant in variants:
            folder = Path(tempfile.mkdtemp(prefix=f"{method}-{capture}-{variant}-", dir=output_dir))
            result = measure(method, data / capture, variant, tools, folder)
            if stock:
                result["stock_steps"] = round(result["seconds"] / stock["step_seconds"], 1)
                result["speed_up"] = round(result["rays_per_second"] / stock["rays_per_second"], 1)
            print(json.dumps({"method": method, "capture": capture, "variant": variant} | result), flush=True)


if __name__ == "__main__":
    tyro.cli(main, description=__doc__)
