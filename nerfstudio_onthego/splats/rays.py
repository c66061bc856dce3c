"""What real lenses, arbitrary rays and surface points see, read off pictures through pinholes."""

from collections.abc import Callable, Sequence
from typing import TypeAlias

import cv2
import numpy as np
import torch
from scipy.spatial.transform import Rotation
from torch import Tensor
from torch.nn.functional import grid_sample

from nerfstudio_onthego.core.cameras import Camera, Lens
from nerfstudio_onthego.core.undistort import covering_pinhole, warp
from nerfstudio_onthego.field.space import FAR
from nerfstudio_onthego.splats.gaussians import NEAR, Picture

Draw: TypeAlias = Callable[[Camera], Picture]

_SAME_DEPTH = 0.02
_FACES = Rotation.from_euler("xy", [(0, 0), (0, 90), (0, 180), (0, 270), (90, 0), (270, 0)], degrees=True).as_matrix()


def mean_depth(picture: Picture) -> Tensor:
    """FAR where a pixel shows mostly background."""
    return torch.where(picture.accumulation > 0.5, picture.depth / picture.accumulation, FAR)


def _sample(picture: Picture, pixels: Tensor) -> Picture:
    """The picture's values at pixels [n, 2]."""
    planes = picture.stacked()
    grid = 2 * pixels / pixels.new_tensor(planes.shape[:0:-1]) - 1
    values = grid_sample(planes[None], grid[None, None], padding_mode="border", align_corners=False)[0, :, 0]
    return Picture.unstack(values)


def distort(picture: Picture, lens: Lens) -> Picture:
    """What `lens` sees, from the picture of its covering pinhole."""
    if lens.is_pinhole:
        return picture
    pinhole = covering_pinhole(lens)
    # Lanczos keeps colours sharp, but would make depth ring.
    filters = [cv2.INTER_LANCZOS4] * 3 + [cv2.INTER_LINEAR] * 2
    planes = zip(picture.stacked().numpy(force=True), filters, strict=True)
    warped = np.stack([warp(plane, pinhole, lens, interpolation) for plane, interpolation in planes])
    return Picture.unstack(torch.from_numpy(warped).to(picture.depth))


def look_along(draw: Draw, origin: np.ndarray, directions: Tensor, focal: float) -> Picture:
    """What unit rays [n, 3] from one origin see, with depth measured along them.

    Each face of a cube that the rays cross is drawn once, at `focal`, and only as far as they cover it.
    """
    heading = directions.mean(0).numpy(force=True)
    turns = Rotation.align_vectors([heading if heading.any() else [0, 0, 1]], [[0, 0, 1]])[0].as_matrix() @ _FACES
    faces = (directions @ directions.new_tensor(turns[:, :, 2].T)).argmax(1)
    seen = directions.new_empty(5, len(directions))
    for face in faces.unique().tolist():
        local = directions[faces == face] @ directions.new_tensor(turns[face])
        pixels = focal * local[:, :2] / local[:, 2:]
        principal = 1 - pixels.amin(0)
        (cx, cy), (width, height) = principal.tolist(), (pixels.amax(0) + principal + 2).int().tolist()
        to_world = np.eye(4)
        to_world[:3] = np.c_[turns[face], origin]
        picture = draw(Camera(Lens(width=width, height=height, fx=focal, fy=focal, cx=cx, cy=cy), to_world))
        colour, depth, accumulation = _sample(picture, pixels + principal)
        seen[:, faces == face] = torch.stack([*colour, depth / local[:, 2], accumulation])
    return Picture.unstack(seen)


def surface_colours(draw: Draw, cameras: Sequence[Camera], points: Tensor) -> Tensor:
    """[3, n]: the colours of points [n, 3], mostly from those pinhole cameras whose depth agrees with theirs."""
    sums = points.new_tensor([0.5, 0.5, 0.5, 1.0])[:, None].repeat(1, len(points)) * 1e-12  # Grey if none sees it.
    for camera in cameras:
        lens = camera.lens
        projection = points.new_tensor(lens.matrix @ camera.from_world[:3])
        scaled = points @ projection[:, :3].T + projection[:, 3]
        pixels, depths = scaled[:, :2] / scaled[:, 2:], scaled[:, 2]
        inside = (depths > NEAR) & ((pixels > 0) & (pixels < pixels.new_tensor([lens.width, lens.height]))).all(1)
        seen = _sample(draw(camera), pixels[inside])
        weights = (1 + ((mean_depth(seen) / depths[inside]).log() / _SAME_DEPTH).square()) ** -2
        sums[:, inside] += torch.stack([*(weights * seen.colour), weights])
    return sums[:3] / sums[3]
