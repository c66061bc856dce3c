"""`onthego export`: renders, masks and uncertainty in each photo's own pixel grid, a report, and a mesh."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import torch

from nerfstudio_onthego.capture.records import Photo
from nerfstudio_onthego.capture.views import read_valid
from nerfstudio_onthego.core.console import say, track
from nerfstudio_onthego.core.errors import InputError
from nerfstudio_onthego.core.exports import FORMAT_VERSION, refuse_input, replacing
from nerfstudio_onthego.core.files import read_json
from nerfstudio_onthego.core.images import write_png
from nerfstudio_onthego.core.report import Figure, Report
from nerfstudio_onthego.plugin.curves import read_curves
from nerfstudio_onthego.plugin.inspection import inspect_photo
from nerfstudio_onthego.plugin.metrics import psnr
from nerfstudio_onthego.plugin.rendering import extract_mesh, render
from nerfstudio_onthego.report import Score, build_report

KINDS = ("renders", "masks", "uncertainty")
ENTRIES = (*KINDS, "mesh.ply", "scores.json", "report.html")


def export(config: Any, pipeline: Any, folder: Path, *, mesh: bool) -> None:
    parser = pipeline.datamanager.dataparser
    photos = parser.capture.train + parser.capture.test + parser.capture.unused
    _refuse_capture(folder, config, photos)
    pictures = [f"{photo.name}.png" for photo in photos]
    names = [*ENTRIES, *(f"{kind}/{picture}" for kind in KINDS for picture in pictures)]
    with replacing(folder, names, unlisted=_left_by_first_release(folder, pictures)) as new:
        figures = []
        if mesh:
            surface = extract_mesh(pipeline.model, parser)
            surface.write_ply(new / "mesh.ply")
            figures.append(Figure("Mesh", f"{len(surface.faces):,}", "triangles in mesh.ply"))
        scores = _write_views(pipeline, new)
        listing = {"format_version": FORMAT_VERSION, "method": config.method_name, "photos": list(map(asdict, scores))}
        (new / "scores.json").write_text(json.dumps(listing, indent=1))
        report = _report(config, pipeline.datamanager, scores, figures, new)
        report.write(new / "report.html")
    say(f"{report.verdict} See {folder / 'report.html'}")


def _refuse_capture(folder: Path, config: Any, photos: tuple[Photo, ...]) -> None:
    data = config.pipeline.datamanager.data
    homes = {path.parent.resolve() for photo in photos for path in (photo.path, photo.mask_path) if path}
    holds_photos = any(home.is_relative_to((folder / kind).resolve()) for home in homes for kind in KINDS)
    if holds_photos:
        raise InputError(f"{folder} holds the capture itself. Choose another --output-dir.")
    refuse_input(folder, data.parent if data.suffix == ".json" else data, run=config.get_base_dir())


def _left_by_first_release(folder: Path, pictures: list[str]) -> list[str]:
    """Release 0.1 left no manifest, but a render of every photo, and each mask with its uncertainty."""
    renders, masks, uncertainty = ({name for name in pictures if (folder / kind / name).is_file()} for kind in KINDS)
    if renders != set(pictures):
        return []
    return [f"{kind}/{name}" for kind in KINDS for name in (renders if kind == "renders" else masks & uncertainty)]


def _write_views(pipeline: Any, folder: Path) -> list[Score]:
    model, data = pipeline.model, pipeline.datamanager
    capture, scores = data.dataparser.capture, []
    if model.uncertainty:
        data.features  # noqa: B018 (they have progress bars of their own)
    for index, photo in enumerate(track(capture.train, "Exporting training photos")):
        seen, kept, masked = inspect_photo(model, data, index), read_valid(photo), None
        write_png(folder / "renders" / f"{photo.name}.png", seen.render)
        if seen.distractors is not None and seen.uncertainty is not None:
            write_png(folder / "masks" / f"{photo.name}.png", np.uint8(255) * ~seen.distractors)
            write_png(folder / "uncertainty" / f"{photo.name}.png", seen.uncertainty)
            masked = round(float(seen.distractors[kept].mean()), 4) if kept.any() else 0.0
            kept = kept & ~seen.distractors
        scores.append(Score(name=photo.name, part="train", psnr=_psnr(seen.render, seen.photo, kept), masked=masked))

    # A split may put a photo in both parts.
    trained = {photo.name for photo in capture.train}
    others = [photo for photo in capture.test + capture.unused if photo.name not in trained]
    for photo in track(others, "Exporting other views") if others else ():
        rgb = render(model, photo.camera).rgb
        write_png(folder / "renders" / f"{photo.name}.png", rgb)
        if photo in capture.test:
            fit = _psnr(rgb, photo.read(), read_valid(photo))
            scores.append(Score(name=photo.name, part="test", psnr=fit))
    return scores


def _psnr(rgb: np.ndarray, photo: np.ndarray, kept: np.ndarray) -> float | None:
    fit = psnr(torch.tensor(rgb) / 255, torch.tensor(photo) / 255, torch.tensor(kept))
    return round(float(fit), 3) if kept.any() else None


def _report(config: Any, data: Any, scores: list[Score], figures: list[Figure], folder: Path) -> Report:
    run, steps, capture = config.get_base_dir(), config.load_step + 1, data.dataparser.capture
    photos = {photo.name: photo for photo in capture.train + capture.test}
    timing = read_json(run / "timing.json") if (run / "timing.json").is_file() else {}
    took = f"in {timing['seconds']:,.0f} s" if timing.get("steps") == steps else ""
    return build_report(
        title=data.config.data.name if data.config.data.suffix != ".json" else data.config.data.parent.name,
        subtitle=f"{config.method_name} · run {run.name}",
        scores=scores,
        steps=steps,
        planned_steps=config.max_num_iterations,
        figures=[Figure("Steps", f"{steps:,}", took), *figures],
        curves=read_curves(run / config.logging.relative_log_dir),
        read_photo=lambda name: photos[name].read(),
        folder=folder,
    )
