"""What a model makes of one training photo."""

from dataclasses import dataclass

import numpy as np

from nerfstudio_onthego.core.images import read_rgb
from nerfstudio_onthego.core.undistort import covering_pinhole, warp
from nerfstudio_onthego.plugin.cameras import to_nerfstudio
from nerfstudio_onthego.plugin.datamanager import CaptureDataManager
from nerfstudio_onthego.plugin.static_model import StaticModel
from nerfstudio_onthego.uncertainty.masks import distractor_mask, uncertainty_picture


@dataclass(frozen=True, kw_only=True, eq=False)
class Inspection:
    """Pictures in the photo's own pixel grid, at the training size. The last two are None with uncertainty off."""

    photo: np.ndarray
    render: np.ndarray
    uncertainty: np.ndarray | None = None
    """[height, width, 3] bytes each."""
    distractors: np.ndarray | None = None
    """[height, width]: True on a distractor."""


def inspect_photo(model: StaticModel, data: CaptureDataManager, index: int) -> Inspection:
    """For training photo `index`. The model must be in evaluation mode."""
    source = data.dataparser.capture.train[index]
    lens, camera = source.camera.lens, to_nerfstudio([source.camera])
    camera.metadata = {"cam_idx": index}
    photo = read_rgb(source.path, (lens.width, lens.height))
    render = model.get_outputs_for_camera(camera.to(model.device))["rgb"]
    render = (255 * render.numpy(force=True)).round().astype(np.uint8)
    if not model.uncertainty:
        return Inspection(photo=photo, render=render)
    pinhole = covering_pinhole(lens)
    straight = model.uncertainty.beta_map(data.features.grid(index), pinhole.height, pinhole.width)
    beta = warp(straight.numpy(force=True), pinhole, lens)
    distractors = distractor_mask(beta / float(model.uncertainty.threshold), render, photo)
    return Inspection(photo=photo, render=render, uncertainty=uncertainty_picture(beta), distractors=distractors)
