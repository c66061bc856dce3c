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
from nerfstudio_onthego.core.images import exif_orientation, open_image, read_opaque, resize_mask, turned, turned_size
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
    """[height, width] in the photo's own grid."""
    valid = read_opaque(photo.path, photo.size, orientation=photo.orientation)
    if photo.mask_path:
        with open_image(photo.mask_path) as image:
            # A mask lies as the photo was posed, unless its own tag or its shape says that it lies as the file does.
            tagged = exif_orientation(image) if photo.orientation != 1 else 1
            for orientation in tagged, photo.orientation:
                width, height = turned_size(image.size, orientation)
                if abs(width * photo.size[1] / (height * photo.size[0]) - 1) <= 0.05:
                    break
            else:
                raise InputError(f"{photo.mask_path} has not the shape of {photo.path.name}. Save it at that size.")
            grey = np.asarray(turned(image if image.mode.startswith("I") else image.convert("L"), orientation))
        # Half the brightest value suits masks of 0 and 1, of 0 and 255, and JPEG's ringing.
        valid &= resize_mask(grey > grey.max() / 2, photo.size)
    return valid


def load_view(photo: Photo) -> View:
    lens = photo.camera.lens
    pinhole = covering_pinhole(lens)
    rgb = warp(photo.read(), lens, pinhole, cv2.INTER_LANCZOS4)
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
