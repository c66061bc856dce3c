"""A report: one HTML page that needs no other file, no network and no script. All text in it is escaped."""

import base64
import io
import math
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path

import jinja2
import numpy as np
from PIL import Image

from nerfstudio_onthego.core.files import atomic_path

MAX_CURVE_POINTS = 240
_PALETTE = ("#2f7ed8", "#e8833a", "#2fa66a", "#c94f9b", "#8a6fd1", "#b59a1e", "#2aa7b5", "#d1495b")


@dataclass(frozen=True)
class Figure:
    """A headline number."""

    label: str
    value: str
    note: str = ""


@dataclass(frozen=True)
class Bar:
    """A table's cell, filled from the left to a share from 0 to 1."""

    text: str
    share: float


@dataclass(frozen=True)
class Table:
    columns: Sequence[str]
    rows: Sequence[Sequence[object]]
    """A cell is a `Bar`, or is shown as text."""
    flagged: Sequence[int] = ()
    """The rows to highlight."""
    folded: str = ""
    """If given, the table is hidden behind this caption until the reader opens it."""


@dataclass(frozen=True)
class Picture:
    uri: str
    label: str = ""

    @classmethod
    def of(cls, pixels: np.ndarray, label: str = "", *, side: int = 400) -> "Picture":
        """From grey or RGB bytes, shrunk until neither side exceeds `side`."""
        return cls.animated([pixels], label, side=side)

    @classmethod
    def animated(cls, frames: Sequence[np.ndarray], label: str = "", *, side: int = 400, fps: float = 10) -> "Picture":
        """A loop of frames of one size."""
        images, stream = [Image.fromarray(frame) for frame in frames], io.BytesIO()
        for image in images:
            image.thumbnail((side, side))
        images[0].save(stream, "WEBP", quality=75, save_all=True, append_images=images[1:], duration=round(1000 / fps))
        return cls(f"data:image/webp;base64,{base64.b64encode(stream.getvalue()).decode()}", label)


@dataclass(frozen=True)
class Strip:
    """Pictures side by side."""

    pictures: Sequence[Picture]
    title: str = ""
    note: str = ""
    flagged: bool = False


@dataclass(frozen=True)
class Curve:
    label: str
    x: Sequence[float] | np.ndarray
    y: Sequence[float] | np.ndarray
    """Values that are not finite are left out."""
    dots: bool = False
    """Draw each point, in place of a line. A long line is averaged down to `MAX_CURVE_POINTS`."""
    colour: str = ""


@dataclass(frozen=True)
class Chart:
    title: str
    curves: Sequence[Curve]
    x_label: str = ""


@dataclass(frozen=True)
class Section:
    title: str
    blocks: Sequence[Table | Strip | Chart]
    """Charts share rows; a section with no blocks is left out."""
    text: str = ""


@dataclass(frozen=True, kw_only=True)
class Report:
    title: str
    subtitle: str = ""
    verdict: str
    """One sentence on how the run went."""
    concerns: Sequence[str] = ()
    """What went badly, each with its remedy. With none, the verdict is green."""
    figures: Sequence[Figure] = ()
    sections: Sequence[Section] = ()

    def write(self, path: Path) -> None:
        environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
        environment.filters |= {"kind": lambda block: type(block).__name__, "plot": _plot}
        page = environment.from_string(files(__package__).joinpath("report.html.jinja").read_text("utf-8"))
        with atomic_path(path) as scratch:
            scratch.write_text(page.render(report=self), "utf-8", errors="replace")


def round_ticks(low: float, high: float) -> np.ndarray:
    """A few evenly spaced round numbers that take in both ends."""
    if math.isclose(low, high, rel_tol=1e-6, abs_tol=1e-12):
        low, high = low - (abs(low) or 1) / 10, high + (abs(high) or 1) / 10
    decade = 10 ** math.floor(math.log10((high - low) / 5))
    step = next(decade * factor for factor in (1, 2, 5, 10) if (high - low) / (decade * factor) <= 5.001)
    return np.arange(math.floor(low / step), math.ceil(high / step) + 1) * step


def _points(curve: Curve) -> np.ndarray:
    points = np.stack([curve.x, curve.y], axis=-1).astype(float)
    points = points[np.isfinite(points).all(-1)]
    if curve.dots or len(points) <= MAX_CURVE_POINTS:
        return points
    return np.stack([part.mean(0) for part in np.array_split(points, MAX_CURVE_POINTS)])


def _plot(chart: Chart) -> dict[str, list]:
    """Ticks and curves, placed from 0 to 1 across the chart's frame."""
    points = [_points(curve) for curve in chart.curves]
    everything = np.concatenate(points) if any(map(len, points)) else np.zeros((1, 2))
    ticks = [round_ticks(values.min(), values.max()) for values in everything.T]
    origin, span = np.array([axis[0] for axis in ticks]), np.array([np.ptp(axis) for axis in ticks])
    x, y = ([(f"{value:g}", index / (len(axis) - 1)) for index, value in enumerate(axis)] for axis in ticks)
    curves = [
        (curve, curve.colour or _PALETTE[index % len(_PALETTE)], (own - origin) / span)
        for index, (curve, own) in enumerate(zip(chart.curves, points, strict=True))
    ]
    return {"x": x, "y": y, "curves": curves}
