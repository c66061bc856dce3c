"""Caliscope's timestamps.csv, which tells whether frames of one number show one instant."""

import csv
from pathlib import Path

import numpy as np

from nerfstudio_onthego.core.errors import InputError
from nerfstudio_onthego.core.files import read_text
from u4d_method.rig.calibration import malformed

_MAX_LAG = 2
"""Frames."""


def check_timestamps(path: Path, names: list[str]) -> None:
    """Caliscope aligns recordings by this file, so its users need not have started them together."""
    rows = csv.DictReader(read_text(path).splitlines() if path.is_file() else ())
    if not {"cam_id", "frame_time"} <= set(rows.fieldnames or ()):
        return
    stamps: dict[str, list[float]] = {}
    with malformed(path, "a time"):
        for row in rows:
            stamps.setdefault(f"cam_{row['cam_id']}", []).append(float(row["frame_time"]))
    names = [name for name in names if len(stamps.get(name, ())) > 1]
    if not names:
        return
    frames = min(len(stamps[name]) for name in names)
    times = np.array([sorted(stamps[name])[:frames] for name in names])
    delays, interval = np.median(times - times[0], axis=1), np.median(np.diff(times))
    if np.ptp(delays) > _MAX_LAG * interval > 0:
        raise InputError(
            f"{path}: {names[delays.argmax()]} runs {np.ptp(delays) / interval:.0f} frames behind "
            f"{names[delays.argmin()]}. Cut the videos to the same instants, and remove this file."
        )
