"""Recognising what a user passed as the capture."""

from pathlib import Path

import numpy as np

from nerfstudio_onthego.capture.records import Capture
from nerfstudio_onthego.capture.transforms import read_transforms
from nerfstudio_onthego.core.errors import InputError

MIN_PHOTOS = 3


def read_capture(path: Path) -> Capture:
    """Read a folder with a `transforms.json`, or such a file under any name."""
    if not path.exists():
        raise InputError(f"{path} does not exist. Pass --data a capture's folder or its transforms.json.")
    listing = path / "transforms.json" if path.is_dir() else path
    if not listing.is_file() or listing.suffix.lower() != ".json":
        raise InputError(f"{path} has no camera poses in a transforms.json. Make one with ns-process-data.")
    capture = read_transforms(listing.absolute())
    if len(capture.train) < MIN_PHOTOS:
        raise InputError(f"{listing} leaves {len(capture.train)} photos to train on. Give it at least {MIN_PHOTOS}.")
    if not np.ptp([photo.camera.centre for photo in capture.train], axis=0).any():
        raise InputError(f"{listing} puts every camera in one spot, which shows no depth. Take photos while moving.")
    return capture
