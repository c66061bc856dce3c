"""Reading photos and writing pictures."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import cv2
import numpy as np
from PIL import ExifTags, Image

from nerfstudio_onthego.core.errors import InputError
from nerfstudio_onthego.core.files import atomic_path

IMAGE_SUFFIXES = {".jpg", ".jpeg", ".png", ".bmp", ".tif", ".tiff", ".webp", ".heic", ".heif", ".hif", ".avif"}
MAX_PIXELS = 250_000_000

# Phones take 200 megapixels, which Pillow's own limit refuses. It warns at this figure and refuses at twice it.
Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, MAX_PIXELS) if Image.MAX_IMAGE_PIXELS else None

_TO_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


@contextmanager
def open_image(path: Path) -> Iterator[Image.Image]:
    """Open lazily; a failure to decode inside the block is reported against the file."""
    from pillow_heif import register_heif_opener

    if "HEIF" not in Image.OPEN:
        register_heif_opener()
    try:
        with Image.open(path) as image:
            if image.width * image.height > MAX_PIXELS:
                raise InputError(f"{path} is past the limit of {MAX_PIXELS // 10**6} megapixels. Use a smaller copy.")
            yield image
    except (OSError, SyntaxError, ValueError, EOFError, Image.DecompressionBombError) as error:
        reason = " ".join(str(error).split())
        raise InputError(f"{path} cannot be read as an image ({reason}). Replace or remove it.") from error


def read_exif(image: Image.Image) -> Image.Exif:
    """From the header alone: a PNG's own `getexif` decodes every pixel."""
    return Image.Image.getexif(image)


def exif_orientation(image: Image.Image) -> int:
    """The turn, 1 to 8, that is still to be applied. The decoders of TIFF and HEIC apply theirs themselves."""
    orientation = 1 if image.format == "TIFF" else read_exif(image).get(ExifTags.Base.Orientation)
    return orientation if orientation in _TO_UPRIGHT else 1


def turned_size(size: tuple[int, int], orientation: int) -> tuple[int, int]:
    return (size[1], size[0]) if orientation >= 5 else size


def fitted_size(size: tuple[int, int], side: int, *, enlarge: bool = False) -> tuple[int, int]:
    """The same shape with a longer side of at most `side`, or of exactly that if it may `enlarge`."""
    scale = side / max(size) if enlarge else min(side / max(size), 1)
    return max(1, round(size[0] * scale)), max(1, round(size[1] * scale))


def turned(image: Image.Image, orientation: int) -> Image.Image:
    return image.transpose(_TO_UPRIGHT[orientation]) if orientation in _TO_UPRIGHT else image


def read_rgb(path: Path, size: tuple[int, int] | None = None, *, orientation: int = 1) -> np.ndarray:
    """[height, width, 3] bytes, turned by an EXIF `orientation`, then resampled to `size` (width, height)."""
    with open_image(path) as image:
        width, height = turned_size(size, orientation) if size else image.size
        for step in 8, 4, 2:  # A JPEG decodes several times faster at these fractions of its size.
            if image.width % step == image.height % step == 0 and image.width >= 2 * step * width:
                image.draft(None, (image.width // step, image.height // step))
                break
        if image.mode.startswith("I"):  # Pillow clips 16-bit grey instead of scaling it.
            image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
        elif image.mode == "F":
            raise InputError(f"{path} holds floating-point grey, which has no set range. Save it with 8 or 16 bits.")
        pixels = np.asarray(turned(image if image.mode == "RGB" else image.convert("RGBA").convert("RGB"), orientation))
    return cv2.resize(pixels, turned_size((width, height), orientation), interpolation=cv2.INTER_AREA)


def read_opaque(path: Path, size: tuple[int, int], *, orientation: int = 1) -> np.ndarray:
    """[height, width]: False where the photo is transparent."""
    with open_image(path) as image:
        if not image.has_transparency_data:
            return np.ones(size[::-1], dtype=bool)
        return resize_mask(np.asarray(turned(image.convert("RGBA").getchannel("A"), orientation)) > 127, size)


def resize_mask(mask: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """A pixel is True only if all that went into it was."""
    return cv2.resize(mask.astype(np.float32), size, interpolation=cv2.INTER_AREA) > 0.99


def write_png(path: Path, pixels: np.ndarray) -> None:
    """Write grey or RGB bytes, or 16-bit grey."""
    with atomic_path(path) as scratch:
        Image.fromarray(pixels).save(scratch, format="PNG", compress_level=3)
