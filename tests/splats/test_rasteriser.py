import math

import numba
import numpy as np
import pytest
import torch
from gsplat.cuda import _torch_impl as gsplat_reference
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from nerfstudio_onthego.core.cameras import Camera, Lens
from nerfstudio_onthego.splats import projection, twin
from nerfstudio_onthego.splats.gaussians import DC, Gaussians
from nerfstudio_onthego.splats.rasteriser import rasterise

BACKGROUND = torch.tensor([0.2, 0.5, 0.9])


def picture_and_gradients(function, gaussians, camera, *, to=torch.float32, **options):
    leaves = Gaussians(*(values.to(to).clone().requires_grad_() for values in gaussians))
    picture = function(leaves, camera, BACKGROUND.to(to), **options)
    generator = torch.Generator().manual_seed(0)
    sum((plane * torch.randn(plane.shape, generator=generator).to(to)).sum() for plane in picture).backward()
    return [values.detach().cpu().double() for values in (*picture, *(leaf.grad for leaf in leaves))]


def assert_agree(found, expected, tolerance):
    """In norm, because a pixel on a splat's very rim may fall either side of the cut-off."""
    for name, a, b in zip(("colour", "depth", "accumulation", *Gaussians._fields), found, expected, strict=True):
        assert (a - b).norm() <= tolerance * b.norm() + 1e-5, name


@settings(phases=[Phase.generate])
@given(
    seed=st.integers(0, 1000),
    count=st.integers(1, 150),
    width=st.integers(1, 80),
    height=st.integers(1, 70),
    degree=st.integers(0, 3),
    log_scale=st.floats(-5, -1),
)
def test_kernels_match_the_twin(random_scene, seed, **shape):
    gaussians, camera = random_scene(seed, **shape)
    expected = picture_and_gradients(twin.rasterise, gaussians, camera, to=torch.float64)
    assert_agree(picture_and_gradients(rasterise, gaussians, camera), expected, 2e-3)


def test_kernels_match_the_twin_behind_opaque_layers(random_scene):
    gaussians, camera = random_scene(1, count=300, log_scale=-1)
    gaussians.opacities.add_(6)
    expected = picture_and_gradients(twin.rasterise, gaussians, camera, to=torch.float64)
    assert expected[2].min() > 0.999
    assert_agree(picture_and_gradients(rasterise, gaussians, camera), expected, 2e-3)


@pytest.mark.parametrize("degree", range(4))
def test_projection_and_harmonics_match_gsplat(random_scene, degree):
    gaussians, camera = random_scene(degree, degree=degree)
    splats = np.empty((len(gaussians.means), projection.COLUMNS), np.float32)
    projection.project(tuple(values.flatten(1).numpy() for values in gaussians), projection.pinhole(camera), splats)
    drawn = splats[:, projection.REACH_X] > 0
    x, y, fall_x, fall_y, slope, _, *colour, depth, _, _ = splats[drawn].T
    conic = 2 * math.log(2) * np.stack([fall_x + fall_y * slope**2, -fall_y * slope, fall_y], axis=1)

    means, scales, quats, _, dc, rest = (values.double() for values in gaussians.select(drawn))
    covariances, _ = gsplat_reference._quat_scale_to_covar_preci(quats, scales.exp(), compute_preci=False)
    view, matrix = torch.tensor(camera.from_world)[None], torch.tensor(camera.lens.matrix)[None]
    _, centres, depths, conics, _ = gsplat_reference._fully_fused_projection(means, covariances, view, matrix, 75, 45)
    directions = means - torch.tensor(camera.centre)
    colours = gsplat_reference._spherical_harmonics(degree, directions, torch.cat([dc[:, None], rest], dim=1))

    assert 50 < drawn.sum() < len(drawn)
    np.testing.assert_allclose(np.stack([x, y], axis=1), centres[0], rtol=1e-4, atol=1e-3)
    np.testing.assert_allclose(depth, depths[0], atol=1e-5)
    np.testing.assert_allclose(conic, conics[0], rtol=1e-3, atol=1e-5)
    np.testing.assert_allclose(np.stack(colour, axis=1), (colours + 0.5).clamp_min(0), atol=1e-5)


def one_ball(device="cpu"):
    """White, half opaque, at depth 2, with a variance of 4² + 0.3 square pixels around the centre of pixel (32, 32)."""
    fields = [[0, 0, 2.0]], [[math.log(0.08)] * 3], [[1.0, 0, 0, 0]], [[0.0]], [[0.5 / DC] * 3]
    gaussians = Gaussians(*(torch.tensor(values, device=device) for values in fields), torch.zeros(1, 0, 3).to(device))
    camera = Camera(Lens(width=65, height=65, fx=100, fy=100, cx=32.5, cy=32.5), np.eye(4))
    offsets = torch.tensor(camera.lens.pixel_centres() - 32.5).float()
    alpha = 0.5 * torch.exp(-offsets.square().sum(-1) / (2 * 16.3))
    return gaussians, camera, offsets, alpha * (alpha > 1 / 255)


def test_one_ball_has_the_closed_form_picture_and_pull(device):
    gaussians, camera, offsets, alpha = one_ball(device)
    gaussians.means.requires_grad_()
    pull = torch.empty(1, 2, device=device)
    picture = rasterise(gaussians, camera, torch.zeros(3, device=device), pull=pull)
    picture.colour[0].sum().backward()
    torch.testing.assert_close(picture.colour.cpu(), alpha.expand(3, -1, -1))
    torch.testing.assert_close(picture.depth.cpu(), 2 * alpha)
    # The pixels' pulls cancel in the gradient, and add up in `pull`.
    assert gaussians.means.grad[0, :2].abs().max() < 1e-3
    torch.testing.assert_close(pull[0].cpu(), (alpha[..., None] * offsets.abs() / 16.3).sum((0, 1)), rtol=1e-4, atol=0)


def test_no_gaussians_give_the_background(random_scene, device):
    gaussians, camera = random_scene(0, count=0)
    picture = rasterise(Gaussians(*(values.to(device) for values in gaussians)), camera, BACKGROUND.to(device))
    assert (picture.colour.cpu() == BACKGROUND[:, None, None]).all()
    assert not picture.accumulation.any()


@pytest.mark.parametrize("field", ["means", "scales", "quats", "opacities"])
@pytest.mark.parametrize("value", [math.nan, math.inf, -math.inf, 1e30, 0.0])
def test_a_degenerate_gaussian_spoils_nothing(random_scene, field, value):
    gaussians, camera = random_scene(2)
    getattr(gaussians, field)[::7] = value
    assert all(values.isfinite().all() for values in picture_and_gradients(rasterise, gaussians, camera))


def test_results_do_not_depend_on_the_thread_count(random_scene, monkeypatch):
    gaussians, camera = random_scene(3)
    results = []
    for threads in 1, 5:
        monkeypatch.setattr(numba, "get_num_threads", lambda threads=threads: threads)
        results.append(picture_and_gradients(rasterise, gaussians, camera))
    assert all(map(torch.equal, *results))


@pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device")
@pytest.mark.parametrize("degree", range(4))
def test_gsplat_matches_the_twin(random_scene, degree):
    """gsplat also cuts splats at the tiles beyond three standard deviations, hence the wider tolerance."""
    gaussians, camera = random_scene(degree, degree=degree)
    expected = picture_and_gradients(twin.rasterise, gaussians, camera, to=torch.float64)
    assert_agree(picture_and_gradients(rasterise, gaussians, camera, to="cuda"), expected, 2e-2)
