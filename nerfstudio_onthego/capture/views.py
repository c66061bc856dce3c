"""Training photos as the models consume them: undistorted, at the training size, in memory."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import cv2
import numpy as np

from nerfstudio_onthego.capture.records import Photo
from nerfstudio_onthego.core.cameras import Camera
from nerfstudio_onthego.core.console import track
from nerfstudio_onthego.core.errors import InputError
from nerfstudio_onthego.core.images import open_image, read_rgb
from nerfstudio_onthego.core.undistort import covering_pinhole, overlap, warp


@dataclass(frozen=True, kw_only=True, eq=False)
class View:
    camera: Camera
    """A pinhole."""
    rgb: np.ndarray
    """[height, width, 3] bytes."""
    valid: np.ndarray
    """[height, width]: False outside the photo, and where the user's mask or the photo's alpha says to ignore it."""


def read_valid(photo: Photo) -> np.ndarray:
    """[height, width] in the photo's own grid. A resampled pixel is valid only if all that went into it was."""
    size = photo.camera.lens.width, photo.camera.lens.height
    with open_image(photo.path) as image:
        layers = [np.asarray(image.convert("RGBA").getchannel("A")) > 127] if image.has_transparency_data else []
    if photo.mask_path:
        with open_image(photo.mask_path) as image:
            if abs(image.width * size[1] / (image.height * size[0]) - 1) > 0.05:
                raise InputError(f"{photo.mask_path} has not the shape of {photo.path.name}. Save it at that size.")
            grey = np.asarray(image if image.mode.startswith("I") else image.convert("L"))
        # Half the brightest value suits masks of 0 and 1, of 0 and 255, and JPEG's ringing.
        layers.append(grey > grey.max() / 2)
    valid = np.ones(size[::-1], dtype=bool)
    for layer in layers:
        valid &= cv2.resize(layer.astype(np.float32), size, interpolation=cv2.INTER_AREA) > 0.99
    return valid


def load_view(photo: Photo) -> View:
    lens = photo.camera.lens
    pinhole = covering_pinhole(lens)
    rgb = warp(read_rgb(photo.path, (lens.width, lens.height)), lens, pinhole, cv2.INTER_LANCZOS4)
    valid = (warp(read_valid(photo).astype(np.float32), lens, pinhole) > 0.99) & overlap(lens, pinhole)
    return View(camera=Camera(pinhole, photo.camera.to_world), rgb=rgb, valid=valid)


def load_views(photos: Sequence[Photo]) -> list[View]:
    # Few threads, because each holds one photo at full size.
    with ThreadPoolExecutor(4) as pool:
        views = list(track(pool.map(load_view, photos), "Reading photos", total=len(photos)))
    if not any(view.valid.any() for view in views):
        culprit = photos[0].mask_path or photos[0].path
        raise InputError(f"{culprit} and the other masks leave no pixel to train on. Make white what is to be kept.")
    return views
