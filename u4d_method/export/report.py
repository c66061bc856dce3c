"""report.html: whether a take went well, and where it did not."""

from concurrent.futures import Executor
from functools import partial

import numpy as np

from nerfstudio_onthego.core.report import Bar, Chart, Curve, Figure, Picture, Report, Section, Strip, Table
from u4d_method.export.agreement import Agreement, overlap
from u4d_method.export.colours import as_bytes, palette
from u4d_method.export.findings import (
    MEASURES,
    POOR_OVERLAP,
    camera_findings,
    frame_findings,
    instance_findings,
    list_frames,
)
from u4d_method.export.illustrations import STEPS, Shot, turntable
from u4d_method.export.measures import measure_frame
from u4d_method.export.overview import MEASURED_FRAMES, busiest_frame, sample_frames
from u4d_method.export.reconstruction import Reconstruction
from u4d_method.export.render import Renderer

_WORST_SHOTS = 3
_CAMERAS_A_ROW = 4


def build_report(renderer: Renderer, agreement: Agreement, title: str, threads: Executor) -> Report:
    result, instances = renderer.reconstruction, renderer.instances
    rate = result.scene["frame_rate"]
    busiest = busiest_frame(result.scene)
    turntables = threads.submit(_turntables, renderer, busiest)
    tables = _measure(result, threads)
    measures = {key: _mean(table) for key, table in tables.items()}
    over_time = {key: _mean(table.T) for key, table in tables.items()}
    cameras = camera_findings(result, agreement, measures)
    concerns = [*cameras.values(), *frame_findings(over_time)]
    for index, instance in enumerate(instances):
        concerns += instance_findings(instance, overlap(agreement.by_instance[:, index]), agreement.volumes[:, index])
    verdict = "The take went well: meshes, masks and cameras agree throughout."
    judged = overlap(agreement.by_camera)
    if not np.isfinite(judged).any():
        verdict = "Meshes and masks could not be compared. Check the following."
        concerns.insert(0, "No image shows the instances large enough. Film closer, or raise the resolution.")
    elif concerns:
        good = f"{(judged >= POOR_OVERLAP).sum()} of the {np.isfinite(judged).sum()} images that show an instance"
        verdict = f"Meshes and masks agree in {good}. Check the following."
    sections = [
        _instances(renderer, agreement),
        _frames(over_time),
        _worst_shots(renderer, agreement),
        _cameras(renderer, agreement, measures, list(cameras), busiest),
        _stages(result),
    ]
    return Report(
        title=title,
        subtitle=f"U4D · {len(result.names)} cameras · {result.frames} frames at {rate:g} a second",
        verdict=verdict,
        concerns=concerns,
        figures=[
            Figure("Instances", str(len(instances)), ", ".join(renderer.classes)),
            Figure(
                "Mesh on mask", _text(overlap(agreement.by_camera.sum((0, 1)))), f"under {POOR_OVERLAP:.0%} is poor"
            ),
            *(Figure(one.label, _text(_mean(measures[key]), one.form), one.advice) for key, one in MEASURES.items()),
        ],
        sections=[turntables.result(), *sections],
    )


def _measure(result: Reconstruction, threads: Executor) -> dict[str, np.ndarray]:
    """[frames, cameras] by name: all that the run stored, and otherwise a few frames, with NaN between them."""
    frames = sample_frames(result.frames, MEASURED_FRAMES)
    tables = {key: np.full((result.frames, len(result.names)), np.nan) for key in MEASURES}
    for frame, found in zip(frames, threads.map(partial(measure_frame, result), frames), strict=True):
        for key, table in tables.items():
            table[frame] = found[key]
    if result.errors_path.is_file():
        tables["projection_error_cm"] = 100 * np.load(result.errors_path)
    return tables


def _mean(values: np.ndarray) -> np.ndarray:
    """Along the first axis, of the values that are known."""
    return np.ma.filled(np.ma.masked_invalid(values).mean(0), np.nan)


def _text(value: float | np.ndarray, form: str = "{:.0%}") -> str:
    return form.format(value) if np.isfinite(value) else "–"


def _bar(share: float) -> Bar:
    return Bar(_text(share), float(np.nan_to_num(share)))


def _turntables(renderer: Renderer, frame: int) -> Section:
    if not renderer.at(frame).instances:
        return Section("Meshes", [])
    still, take = [frame] * STEPS, sample_frames(renderer.reconstruction.frames, STEPS)
    pictures = [
        Picture.animated(turntable(renderer, still, "texture", turns=1), f"frame {frame}"),
        Picture.animated(turntable(renderer, still, "instance", turns=1), "its shapes, by instance"),
        Picture.animated(turntable(renderer, take, "key_frames", turns=0), "the take: colours should not slide"),
    ]
    return Section("Meshes", [Strip(pictures)])


def _instances(renderer: Renderer, agreement: Agreement) -> Section:
    instances, frames = renderer.instances, np.arange(len(agreement.volumes))
    rows = [
        (one.name, list_frames(one.frames), len(one.key_frames), list_frames(renderer.new_faces(one)[1:]), _bar(share))
        for one, share in zip(instances, overlap(agreement.by_instance.sum(0)), strict=True)
    ]
    colours = ["#" + as_bytes(0.85 * np.array(palette(one.id))).tobytes().hex() for one in instances]
    series = {"Mesh on mask (%)": 100 * overlap(agreement.by_instance), "Volume (litres)": 1000 * agreement.volumes}
    charts = []
    for title, values in series.items():
        curves = zip(instances, values.T, colours, strict=True)
        charts.append(
            Chart(title, [Curve(one.name, frames, own, colour=colour) for one, own, colour in curves], "frame")
        )
    return Section(
        "Instances",
        [Table(("instance", "has a mesh in", "key frames", "faces change in", "mesh on mask"), rows), *charts],
        "Mesh on mask is the intersection over union of the drawn meshes and the masks. All cameras were used to "
        "reconstruct, so it measures consistency, not accuracy. A volume should stay level.",
    )


def _frames(over_time: dict[str, np.ndarray]) -> Section:
    charts = []
    for key, measure in MEASURES.items():
        curve = Curve("", np.arange(len(over_time[key])), over_time[key])
        charts.append(Chart(f"{measure.label}: {measure.advice}", [curve], "frame"))
    return Section(
        "Frames",
        charts,
        "Depth disagreement is how far one camera's surface lies from the others'. Carried-mask overlap is how well "
        "masks that follow the flow meet the later ones. Both are means over the cameras.",
    )


def _worst_shots(renderer: Renderer, agreement: Agreement) -> Section:
    """Each from another camera."""
    overlaps, strips = np.nan_to_num(overlap(agreement.by_camera), nan=np.inf), []
    for view in np.argsort(overlaps.min(0))[:_WORST_SHOTS].tolist():
        frame = int(overlaps[:, view].argmin())
        if np.isfinite(share := overlaps[frame, view]):
            shot = Shot(renderer, view, frame)
            pictures = {
                "masks": shot.overlay(),
                "meshes": shot.meshes(),
                "difference": shot.difference(),
            }
            title = f"{renderer.reconstruction.names[view]}, frame {frame}"
            shown = [Picture.of(pixels, label) for label, pixels in pictures.items()]
            strips.append(Strip(shown, title, f"mesh on mask {share:.0%}", flagged=share < POOR_OVERLAP))
    key = "Red is mask without mesh, blue is mesh without mask, and yellow is the wrong instance."
    return Section("Worst images", strips, key)


def _cameras(
    renderer: Renderer, agreement: Agreement, measures: dict[str, np.ndarray], flagged: list[int], frame: int
) -> Section:
    result, totals, rows = renderer.reconstruction, overlap(agreement.by_camera.sum(0)), []
    shifts = np.linalg.norm(result.scene.get("principal_point_shifts", np.zeros((len(totals), 2))), axis=1)
    for view, (name, overlaps) in enumerate(zip(result.names, overlap(agreement.by_camera).T, strict=True)):
        worst = f"{np.nanargmin(overlaps)} ({np.nanmin(overlaps):.0%})" if np.isfinite(overlaps).any() else "–"
        measured = (_text(measures[key][view], measure.form) for key, measure in MEASURES.items())
        rows.append((name, _bar(totals[view]), worst, *measured, f"{shifts[view]:.1f} px" if shifts[view] else "–"))
    labels = (measure.label.lower() for measure in MEASURES.values())
    table = Table(("camera", "mesh on mask", "worst frame", *labels, "re-aimed by"), rows, flagged)
    overlays = [Picture.of(Shot(renderer, view, frame).overlay(), name) for view, name in enumerate(result.names)]
    strips = [
        Strip(overlays[start : start + _CAMERAS_A_ROW], "" if start else f"Masks in frame {frame}")
        for start in range(0, len(overlays), _CAMERAS_A_ROW)
    ]
    return Section("Cameras", [table, *strips])


def _stages(result: Reconstruction) -> Section:
    seconds, tables = result.stage_seconds, []
    if total := sum(seconds.values()):
        rows = [(stage, Bar(f"{own:.1f} s", own / total)) for stage, own in seconds.items()]
        tables.append(Table(("stage", f"of {total:.0f} s"), rows))
    if result.notices:
        tables.append(Table(("notices",), [(notice,) for notice in result.notices]))
    return Section("The run", tables)
