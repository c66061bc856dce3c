"""What went badly in a take, judged without truth."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from u4d_method.export.agreement import Agreement, overlap
from u4d_method.export.instances import Instance, spans
from u4d_method.export.reconstruction import Reconstruction

POOR_OVERLAP = 0.75
_BELOW_THE_OTHERS = 0.1
"""How far a camera's overlap may lie below the median camera's."""
_SWELLING = 1.4
"""The factor by which a volume may stray from its median."""
_MOST_SPANS = 5


@dataclass(frozen=True)
class Measure:
    """How to present one of `measure_frame`'s results."""

    label: str
    form: str
    good: float
    bad: float
    remedy: str
    """For when it is bad throughout."""

    @property
    def advice(self) -> str:
        return f"{'over' if self.good < self.bad else 'under'} {self.form.format(self.bad)} is poor"

    def is_bad(self, values: np.ndarray) -> np.ndarray:
        return values > self.bad if self.good < self.bad else values < self.bad

    def stand_out(self, values: np.ndarray) -> np.ndarray:
        """Which are bad, and clearly worse than most: few cameras make all values worse, and are nobody's fault."""
        return self.is_bad(values) & ((values - _median(values)) / (self.bad - self.good) > 1)


MEASURES = {
    "projection_error_cm": Measure(
        "Depth disagreement",
        "{:.1f} cm",
        good=1.5,
        bad=3,
        remedy="The shapes rest on outlines. More cameras, or a better calibration, add detail.",
    ),
    "carried_mask_iou": Measure(
        "Carried-mask overlap", "{:.2f}", good=0.85, bad=0.7, remedy="Record more frames a second, with less blur."
    ),
}


def _median(values: np.ndarray) -> np.ndarray:
    return np.median(values[np.isfinite(values)]) if np.isfinite(values).any() else np.array(np.nan)


def list_frames(frames: list[int]) -> str:
    """Such as `frames 3–9, 12`."""
    parts = [f"{run[0]}–{run[-1]}" if len(run) > 1 else str(run[0]) for run in spans(frames)]
    rest = f" and {len(parts) - _MOST_SPANS} more" if len(parts) > _MOST_SPANS else ""
    return f"frame{'s' * (len(frames) > 1)} {', '.join(parts[:_MOST_SPANS])}{rest}" if frames else "no frame"


def camera_findings(
    reconstruction: Reconstruction, agreement: Agreement, measures: dict[str, np.ndarray]
) -> dict[int, str]:
    """A sentence for each camera that went badly. `measures` has a value a camera."""
    overlaps, found = overlap(agreement.by_camera.sum(0)), {}
    typical = _median(overlaps)
    for view, name in enumerate(reconstruction.names):
        signs = [
            f"{measure.label.lower()} is {measure.form.format(measures[key][view])}"
            for key, measure in MEASURES.items()
            if measure.stand_out(measures[key])[view]
        ]
        if poor := np.flatnonzero(overlap(agreement.by_camera[:, view]) < POOR_OVERLAP).tolist():
            signs.append(f"masks and meshes disagree in {list_frames(poor)}")
        elif overlaps[view] < typical - _BELOW_THE_OTHERS:
            signs.append(f"mesh on mask is {overlaps[view]:.0%}, against {typical:.0%} for the others")
        if name in reconstruction.suspect_cameras:
            found[view] = f"Camera {reconstruction.suspect_cameras[name]}"
        elif not agreement.by_camera[:, view].any():
            found[view] = f"Camera {name} sees no instance. If it should, check its calibration."
        elif signs:
            remedy = "Check what blocks its view, its calibration and its synchronisation."
            found[view] = f"Camera {name}: {'; '.join(signs)}. {remedy}"
    return found


def frame_findings(measures: dict[str, np.ndarray]) -> Iterator[str]:
    """`measures` has a value a frame."""
    for key, measure in MEASURES.items():
        if measure.is_bad(typical := _median(measures[key])):
            yield f"{measure.label} is {measure.form.format(typical)} in a typical frame. {measure.remedy}"
        if frames := np.flatnonzero(measure.stand_out(measures[key])).tolist():
            yield f"{measure.label} is poor in {list_frames(frames)}. Look for blur, crowding or cameras out of step."


def instance_findings(instance: Instance, overlaps: np.ndarray, volumes: np.ndarray) -> Iterator[str]:
    """`overlaps` and `volumes` have a value a frame."""
    if not instance.frames:
        yield f"{instance.name} has no mesh, as three cameras never see it at once. Aim more cameras at it."
        return
    if poor := np.flatnonzero(overlaps < POOR_OVERLAP).tolist():
        yield f"{instance.name} fits its masks poorly in {list_frames(poor)}. Look at them in the viewer."
    sizes = volumes / np.nanmedian(volumes)
    if odd := np.flatnonzero((sizes > _SWELLING) | (sizes < 1 / _SWELLING)).tolist():
        yield f"{instance.name} swells or shrinks in {list_frames(odd)}. Check that enough cameras see all of it there."
