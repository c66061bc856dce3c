"""One image's result, and its stored form."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self
from zipfile import ZIP_DEFLATED, ZipFile

import numpy as np


@dataclass(frozen=True, eq=False)
class Answer:
    """At working size."""

    labels: np.ndarray
    """0 for the background. Stored answers hold the actors' ids; within a frame's work they count those present."""
    depth: np.ndarray
    """Metres along the optical axis; 0 for unknown."""
    flow: np.ndarray
    """Pixels to the next frame."""

    @classmethod
    def empty(cls, shape: tuple[int, ...]) -> Self:
        return cls(np.zeros(shape, np.uint8), np.zeros(shape, np.float32), np.zeros((*shape, 2), np.float32))

    def save(self, path: Path) -> None:
        """Only the instances' pixels, in millimetres and 64ths of a pixel."""
        on = self.labels > 0
        depth, flow = (np.rint(values).astype(np.int32) for values in (1000 * self.depth[on], 64 * self.flow[on].T))
        # Neighbours' differences are small numbers, which compress faster and better.
        arrays = {"labels": self.labels, "steps": np.diff([depth, *flow], prepend=np.int32(0))}
        with ZipFile(path, "w", ZIP_DEFLATED, compresslevel=1) as archive:  # numpy's own level is three times slower.
            for name, values in arrays.items():
                with archive.open(f"{name}.npy", "w") as stream:
                    np.save(stream, values)

    @staticmethod
    def load_labels(path: Path) -> np.ndarray:
        with np.load(path) as arrays:
            return arrays["labels"]

    @classmethod
    def load(cls, path: Path) -> Self:
        with np.load(path) as arrays:
            labels = arrays["labels"]
            answer = cls.empty(labels.shape)
            answer.labels[:] = labels
            values = arrays["steps"].cumsum(1)
        answer.depth[labels > 0], answer.flow[labels > 0] = values[0] / 1000, values[1:].T / 64
        return answer
