"""An export's report.html: did the run go well, and which photos went badly."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean, median
from typing import Literal

import numpy as np

from nerfstudio_onthego.core.images import read_rgb
from nerfstudio_onthego.core.report import Chart, Curve, Figure, Picture, Report, Section, Strip, Table

POOR_PSNR = 20.0
"""Below this, a render is visibly wrong."""
LAG = 5.0
"""How many dB below its peers' median a photo must at least be to stand out."""
MOSTLY_MASKED = 0.6
OVERFIT = 7.0
"""The most dB by which test photos should trail training photos."""
_SHOWN = 8
_TINT = np.array([255, 0, 140])


@dataclass(frozen=True, kw_only=True)
class Score:
    """How one photo went."""

    name: str
    part: Literal["train", "test"]
    psnr: float | None
    """Over the pixels that no mask leaves out; None if there are none."""
    masked: float | None = None
    """The share of a training photo that was taken for distractors; None with uncertainty off."""


def faults(scores: Sequence[Score]) -> dict[Score, str]:
    """The photos that went badly, worst first, and how."""
    found = {}
    for part in "train", "test":
        own = [score for score in scores if score.part == part]
        psnrs = _psnrs(own) or [0]
        usual = median(psnrs)
        spread = 1.48 * median(abs(psnr - usual) for psnr in psnrs)  # A standard deviation that ignores outliers.
        for score in own:
            if (score.masked or 0) > MOSTLY_MASKED:
                found[score] = "mostly masked"
            elif score.psnr is not None and score.psnr < usual - max(LAG, 3 * spread):
                found[score] = f"{usual - score.psnr:.1f} dB below the median"
    return dict(sorted(found.items(), key=lambda item: (-max(item[0].masked or 0, MOSTLY_MASKED), item[0].psnr or 0)))


def concerns(scores: Sequence[Score], steps: int, planned_steps: int) -> list[str]:
    """What is wrong with the run as a whole."""
    train, test = (_psnrs([score for score in scores if score.part == part]) for part in ("train", "test"))
    found = []
    if steps < planned_steps:
        found.append(f"Training stopped after {steps:,} of {planned_steps:,} steps. Resume it with --load-config.")
    if median(train or [0]) < POOR_PSNR:
        found.append("The model fits its own photos poorly. Check the poses, or raise --max-num-iterations.")
    elif test and median(test) < max(median(train) - OVERFIT, POOR_PSNR - 2):
        found.append("Test photos look much worse than training photos. Add photos, or check the test photos' poses.")
    return found


def build_report(
    *,
    title: str,
    subtitle: str,
    scores: Sequence[Score],
    steps: int,
    planned_steps: int,
    figures: Sequence[Figure],
    curves: Mapping[str, Mapping[int, float]],
    read_photo: Callable[[str], np.ndarray],
    folder: Path,
) -> Report:
    """From the renders, masks and uncertainty in `folder`. However many photos there are, it pictures only a few."""
    train, test = ([score for score in scores if score.part == part] for part in ("train", "test"))
    bad, general = faults(scores), concerns(scores, steps, planned_steps)
    verdict = "The run needs attention." if general or len(bad) > len(scores) / 5 else "The run went well."
    if bad:
        verdict += f" {len(bad)} of {len(scores)} photos {'stands' if len(bad) == 1 else 'stand'} out."
        names = ", ".join(score.name for score in list(bad)[:_SHOWN]) + (" and others" if len(bad) > _SHOWN else "")
        general.append(
            f"Look at {names}. If a render is shifted or blurred, that photo's pose may be wrong: remove it."
        )

    def strips(chosen: Sequence[Score]) -> list[Strip]:
        return [_strip(score, bad.get(score, ""), read_photo(score.name), folder) for score in chosen]

    by_cover = sorted((score for score in train if score not in bad), key=lambda score: -(score.masked or 0))
    by_fit = sorted((score for score in test if score not in bad), key=lambda score: score.psnr or 0)
    return Report(
        title=title,
        subtitle=subtitle,
        verdict=verdict,
        concerns=general,
        figures=[*_figures(train, test), *figures],
        sections=[
            Section("Photos that went badly", strips(list(bad)[:_SHOWN]), "The worst first."),
            Section("Training photos", strips(_spread(by_cover, 4)), "A few, from the most covered to the least."),
            Section("Test photos", strips(_spread(by_fit, 3)), "Never trained on. A few, from the worst to the best."),
            Section("Photo by photo", [*_photo_charts(train, test), _table(scores, bad)]),
            Section(
                "Training",
                [Chart(name, [Curve("", list(at), list(at.values()))], "step") for name, at in curves.items()],
            ),
        ],
    )


def _psnrs(scores: Sequence[Score]) -> list[float]:
    return [score.psnr for score in scores if score.psnr is not None]


def _spread(scores: Sequence[Score], count: int) -> list[Score]:
    return [scores[round(index)] for index in np.linspace(0, len(scores) - 1, min(count, len(scores)))]


def _decibels(psnr: float | None) -> str:
    return "" if psnr is None else f"{psnr:.1f} dB"


def _percent(share: float | None) -> str:
    return "" if share is None else f"{100 * share:.0f} %"


def _figures(train: Sequence[Score], test: Sequence[Score]) -> list[Figure]:
    figures = [Figure("Photos", f"{len(train):,}", f"and {len(test):,} kept for testing")]
    for label, scores, note in ("Test PSNR", test, "mean"), ("Training PSNR", train, "mean, outside the masks"):
        if psnrs := _psnrs(scores):
            figures.append(Figure(label, _decibels(fmean(psnrs)), note))
    if shares := [score.masked for score in train if score.masked is not None]:
        figures.append(Figure("Distractors", _percent(fmean(shares)), "of the training pixels"))
    return figures


def _strip(score: Score, fault: str, photo: np.ndarray, folder: Path) -> Strip:
    pictures, notes = {"photo": photo}, [fault, _decibels(score.psnr)]
    if score.masked is not None:
        static = read_rgb(folder / "masks" / f"{score.name}.png") > 0
        pictures["mask"] = np.where(static, photo, (photo + 2 * _TINT) // 3).astype(np.uint8)
        pictures["uncertainty"] = read_rgb(folder / "uncertainty" / f"{score.name}.png")
        notes.append(f"{_percent(score.masked)} masked")
    pictures["render"] = read_rgb(folder / "renders" / f"{score.name}.png")
    shown = [Picture.of(pixels, label) for label, pixels in pictures.items()]
    return Strip(shown, score.name, " · ".join(filter(None, notes)), flagged=bool(fault))


def _photo_charts(train: Sequence[Score], test: Sequence[Score]) -> list[Chart]:
    places = {name: place for place, name in enumerate(sorted({score.name for score in (*train, *test)}))}

    def dots(label: str, scores: Sequence[Score], values: Sequence[float | None], scale: float = 1) -> Curve:
        return Curve(label, [places[score.name] for score in scores], scale * np.array(values, float), dots=True)

    parts = {"training": train, "test": test}
    fits = [dots(label, own, [score.psnr for score in own]) for label, own in parts.items() if own]
    charts = [Chart("PSNR, dB", fits, "photos by name")]
    if any(score.masked is not None for score in train):
        charts.append(Chart("Masked, %", [dots("", train, [score.masked for score in train], 100)], "photos by name"))
    return charts


def _table(scores: Sequence[Score], bad: Mapping[Score, str]) -> Table:
    ordered = [*bad, *(score for score in scores if score not in bad)]
    rows = [[s.name, s.part, _decibels(s.psnr), _percent(s.masked), bad.get(s, "")] for s in ordered]
    return Table(["photo", "part", "PSNR", "masked", ""], rows, range(len(bad)), f"All {len(scores):,} photos")
