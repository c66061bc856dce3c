"""A COLMAP model beside its photos, which is also how RobustNeRF comes."""

from functools import partial
from pathlib import Path

from nerfstudio_onthego.capture import splits
from nerfstudio_onthego.capture.listing import REDUCTIONS, Frame, assemble, check_count
from nerfstudio_onthego.capture.records import Capture
from nerfstudio_onthego.core.cameras import Camera
from nerfstudio_onthego.core.colmap import read_model
from nerfstudio_onthego.core.images import IMAGE_SUFFIXES
from nerfstudio_onthego.core.names import list_files, locate, natural_order

IMAGES = "images/"


def read_colmap(given: Path, model: Path, *, upright: bool | None = None) -> Capture:
    """`given` is the capture's folder, or one on the way down to the `model`."""
    cameras = read_model(model)
    check_count(model, len(cameras))
    names = sorted(cameras, key=natural_order)
    # The nearest, because an undistorted model comes with photos of its own, below the originals.
    nearby = [model, *model.parents[:3]]
    if list_files(given, IMAGE_SUFFIXES):
        nearby = [folder for folder in nearby if folder.is_relative_to(given)]
    root = next(filter(_has_images, nearby), given)
    split = (
        splits.from_list_files(root, names)
        or splits.from_split_json(root, names)
        or splits.from_keywords(names)
        or splits.everything(names)
    )
    folder = IMAGES if _has_images(root) else ""
    frames = [Frame(name=folder + name, camera=partial(_for_file, cameras[name])) for name in names]
    return assemble(model, root, frames, split, model, upright=upright)


def _has_images(folder: Path) -> bool:
    return any(locate(folder, f"images{size}").is_dir() for size in REDUCTIONS)


def _for_file(camera: Camera, size: tuple[int, int]) -> Camera:
    return Camera(camera.lens.fitted_to_file(size), camera.to_world)
