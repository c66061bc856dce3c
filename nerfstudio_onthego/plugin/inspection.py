"""What a model makes of one training photo."""

from dataclasses import dataclass

import numpy as np

from nerfstudio_onthego.core.undistort import covering_pinhole, warp
from nerfstudio_onthego.plugin.datamanager import CaptureDataManager
from nerfstudio_onthego.plugin.static_model import StaticModel
from nerfstudio_onthego.uncertainty.errors import coarse_error, match_exposure
from nerfstudio_onthego.uncertainty.masks import distractor_mask, uncertainty_picture
from nerfstudio_onthego.uncertainty.outline import Evidence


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
    lens = source.camera.lens
    photo = source.read()
    colours = model.draw(source.camera, index)[0].contiguous().numpy(force=True)
    render = (255 * colours).round().astype(np.uint8)
    if not model.uncertainty:
        return Inspection(photo=photo, render=render)
    pinhole, grid = covering_pinhole(lens), data.features.grid(index)
    size = pinhole.height, pinhole.width
    beta = warp(model.uncertainty.beta_map(grid, *size).numpy(force=True), pinhole, lens)
    if review := model.uncertainty.verdict:
        seen = photo / np.float32(255)
        colours = match_exposure(colours, seen, beta <= float(model.uncertainty.threshold))
        expected = warp(review.expected_map(index, size), pinhole, lens)
        evidence = Evidence(photo=seen, render=colours, error=coarse_error(colours, seen), expected=expected)
        distractors = evidence.outline(warp(review.likeness(grid, size), pinhole, lens))
    else:
        distractors = distractor_mask(beta / float(model.uncertainty.threshold), render, photo)
    return Inspection(photo=photo, render=render, uncertainty=uncertainty_picture(beta), distractors=distractors)
