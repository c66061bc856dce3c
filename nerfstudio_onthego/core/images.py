"""Reading photos and writing pictures."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from PIL import Image

from nerfstudio_onthego.core.errors import InputError
from nerfstudio_onthego.core.files import atomic_path


@contextmanager
def open_image(path: Path) -> Iterator[Image.Image]:
    """Open lazily; a failure to decode inside the block is reported against the file."""
    try:
        with Image.open(path) as image:
            yield image
    except (OSError, SyntaxError, Image.DecompressionBombError) as error:
        raise InputError(f"{path} cannot be read as an image ({error}). Replace or remove it.") from error


def read_rgb(path: Path, size: tuple[int, int] | None = None) -> np.ndarray:
    """[height, width, 3] bytes as stored in the file, resampled to `size` (width, height) if that is given."""
    with open_image(path) as image:
        size = size or image.size
        if image.mode.startswith("I"):  # Pillow clips 16-bit grey instead of scaling it.
            image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
        return np.array(image.convert("RGB").resize(size, Image.Resampling.BOX))


def write_png(path: Path, pixels: np.ndarray) -> None:
    """Write grey or RGB bytes, or 16-bit grey."""
    with atomic_path(path) as scratch:
        Image.fromarray(pixels).save(scratch, format="PNG", compress_level=3)
