"""A run's training curves, from its TensorBoard logs."""

import struct
from collections.abc import Iterator
from pathlib import Path

from tensorboard.compat.proto.event_pb2 import Event

TITLES = {
    "Train Loss Dict/rgb_loss": "Colour loss",
    "Train Loss Dict/photo_loss": "Colour loss",
    "Train Loss Dict/uncertainty_loss": "Uncertainty loss",
    "Train Metrics Dict/gaussian_count": "Gaussians",
}
_HEADER, _CHECKSUM = struct.Struct("<Q4x"), 4


def read_curves(folder: Path) -> dict[str, dict[int, float]]:
    """Values by title and step. Where a resumed run repeats steps, the later log counts."""
    found: dict[str, dict[int, float]] = {title: {} for title in TITLES.values()}
    for path in sorted(folder.glob("events.out.tfevents.*")):
        for event in (Event.FromString(record) for record in _records(path) if b" Dict/" in record):
            for value in event.summary.value:
                if value.tag in TITLES:
                    found[TITLES[value.tag]][event.step] = value.simple_value
    return {title: dict(sorted(values.items())) for title, values in found.items() if len(values) > 1}


def _records(path: Path) -> Iterator[bytes]:
    """TensorBoard's own reader checks every byte in Python, which takes seconds for each thousand steps."""
    with path.open("rb") as stream:
        left = path.stat().st_size
        while left >= _HEADER.size:
            (size,) = _HEADER.unpack(stream.read(_HEADER.size))
            left -= _HEADER.size + size + _CHECKSUM
            if left >= 0:  # A log that is still being written ends inside a record.
                yield stream.read(size + _CHECKSUM)[:size]
