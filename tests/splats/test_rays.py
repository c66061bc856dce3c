"""Judged on a ball of Gaussians seen from inside, whose colour and distance are known in every direction."""

import math
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch

from nerfstudio_onthego.core.cameras import Camera, Lens
from nerfstudio_onthego.core.undistort import covering_pinhole
from nerfstudio_onthego.splats import rays
from nerfstudio_onthego.splats.gaussians import DC, Gaussians, Picture
from nerfstudio_onthego.splats.rasteriser import rasterise

RADIUS = 2.0
LENS = Lens(width=60, height=40, fx=50, fy=50, cx=28, cy=21)


def unit_vectors(count):
    return torch.nn.functional.normalize(torch.randn(count, 3))


def paint(directions):
    return 0.5 + 0.4 * directions


def dots(means, colours):
    count = len(means)
    scales, quats, opacities = torch.full((count, 3), math.log(0.02)), torch.ones(count, 4), torch.ones(count, 1)
    return Gaussians(means, scales, quats, opacities, (colours - 0.5) / DC, torch.zeros(count, 0, 3))


def ball():
    directions = unit_vectors(100_000)
    return dots(RADIUS * directions, paint(directions))


def drawing(gaussians, device):
    return partial(
        rasterise, Gaussians(*(values.to(device) for values in gaussians)), background=torch.zeros(3).to(device)
    )


@pytest.mark.parametrize("count", [1, 2000])
def test_rays_in_all_directions(device, count):
    directions = unit_vectors(count).to(device)
    seen = rays.look_along(drawing(ball(), device), np.zeros(3), directions, focal=40)
    torch.testing.assert_close(
        seen.colour.T, paint(directions), atol=0.07, rtol=0
    )  # Nearer dots cover their neighbours.
    assert (rays.mean_depth(seen) / RADIUS - 1).abs().max() < 0.04


def test_a_distorted_lens(device):
    lens = replace(LENS, distortion=(-0.3, 0.1, 0.03, 0.03))
    seen = rays.distort(drawing(ball(), device)(Camera(covering_pinhole(lens), np.eye(4))), lens)
    directions = torch.nn.functional.normalize(torch.tensor(lens.unproject(lens.pixel_centres())).float(), dim=-1)
    assert (seen.colour.permute(1, 2, 0).cpu() - paint(directions)).abs().mean() < 0.005


def test_surface_colours_come_from_the_cameras_that_see_the_surface(device):
    """A white screen hides the points from the first camera, but not from the second, which stands behind it."""
    screen = dots(
        (torch.rand(3000, 3) - 0.5) * torch.tensor([1, 1, 0]) + torch.tensor([0, 0, 0.5]), torch.ones(3000, 3)
    )
    scene = Gaussians(*map(torch.cat, zip(ball(), screen, strict=True)))
    cameras = [Camera(LENS, np.eye(4)), Camera(LENS, np.eye(4) + 0.7 * np.eye(4, k=1) * [0, 0, 0, 1])]
    directions = torch.nn.functional.normalize(torch.tensor([[0.1, 0, 1], [-0.2, 0.1, 1], [0, 0, -1]])).to(device)
    colours = rays.surface_colours(drawing(scene, device), cameras, RADIUS * directions).T
    torch.testing.assert_close(colours[:2], paint(directions[:2]), atol=0.02, rtol=0)
    assert colours[2].tolist() == [0.5] * 3


def test_a_ray_that_misses_is_far():
    picture = Picture(torch.zeros(3, 3), torch.tensor([0, 0.2, 1.8]), torch.tensor([0, 0.1, 0.9]))
    assert rays.mean_depth(picture).tolist() == pytest.approx([rays.FAR, rays.FAR, 2])
