import math
from copy import deepcopy

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn.functional import normalize

from nerfstudio_onthego.field.proposal import ProposalGrid, interlevel_loss
from nerfstudio_onthego.field.space import FAR, Rays, contract
from nerfstudio_onthego.field.volume import distortion_loss, median_distance, termination_weights


def random_rays(count, near=0.05, far=FAR):
    return Rays.between(torch.randn(count, 3), normalize(torch.randn(count, 3), dim=-1), near, far)


@given(st.tuples(*[st.floats(-1e6, 1e6, width=32)] * 3))
def test_contraction_is_mip_nerf_360s(point):
    point = torch.tensor(point)
    norm = point.abs().max()
    expected = point if norm <= 1 else (2 - 1 / norm) * point / norm
    torch.testing.assert_close(contract(point), expected / 4 + 0.5)


@given(st.floats(0, 5), st.floats(0.01, 30))
def test_rays_run_from_near_to_far(near, length):
    distances = random_rays(20, near, near + length).distances(torch.linspace(0, 1, 9).expand(20, 9))
    assert (distances.diff() > 0).all()
    torch.testing.assert_close(distances[:, [0, -1]], torch.tensor([[near, near + length]] * 20), atol=1e-4, rtol=1e-3)


def test_even_fog_follows_beer_lambert():
    weights = termination_weights(torch.full((1, 50), 0.04))
    assert weights.sum() == pytest.approx(1 - math.exp(-2), abs=1e-6)
    half = -math.log((1 + math.exp(-2)) / 2)
    assert median_distance(weights, torch.arange(50)[None] * 0.04 + 0.02) == pytest.approx(half, abs=0.02)


def test_distortion_equals_the_double_sum():
    weights, positions, widths = torch.rand(7, 9), torch.rand(7, 9).sort().values, torch.rand(7, 9)
    pairs = weights[:, None] * weights[..., None] * (positions[:, None] - positions[..., None]).abs()
    expected = pairs.sum((1, 2)) + (weights**2 * widths).sum(1) / 3
    torch.testing.assert_close(distortion_loss(weights, positions, widths), expected)


@pytest.mark.parametrize("thickness", [-6.0, 0.0, 3.0])
def test_march_matches_its_twin_on_outputs_and_gradients(device, thickness):
    twin = ProposalGrid(9)
    torch.nn.init.normal_(twin.log_density, thickness, 2)
    grid, rays, jitter, upstream = deepcopy(twin).to(device), random_rays(101), torch.rand(101, 1), torch.randn(101, 24)
    moved = Rays(**{name: value.to(device) for name, value in vars(rays).items()})
    expected, found = twin.weights(rays, 24, jitter, twin=True), grid.weights(moved, 24, jitter.to(device))
    expected.backward(upstream)
    found.backward(upstream.to(device))
    torch.testing.assert_close(found.cpu(), expected, atol=2e-4, rtol=1e-3)
    scale = twin.log_density.grad.abs().max()
    torch.testing.assert_close(grid.log_density.grad.cpu() / scale, twin.log_density.grad / scale, atol=2e-3, rtol=0)


def test_proposal_learns_to_put_its_samples_on_a_wall():
    grid = ProposalGrid(32)
    optimizer = torch.optim.Adam(grid.parameters(), lr=0.3)
    origins = torch.nn.functional.pad(torch.rand(256, 2) - 0.5, (0, 1), value=-1.0)
    rays = Rays.between(origins, torch.tensor([[0.0, 0, 1]]).expand(256, 3), 0.0)
    for _ in range(60):
        samples = grid(rays, bins=48, count=16, exploration=0.03)
        heights = rays.distances(samples.positions) - 1
        optimizer.zero_grad()
        interlevel_loss(termination_weights(50.0 * (heights > 0.3)), samples).mean().backward()
        optimizer.step()
    assert ((heights - 0.3).abs() < 0.2).float().mean() > 0.8


def test_widths_integrate_exactly_in_an_even_proposal():
    grid = ProposalGrid(4)
    torch.nn.init.constant_(grid.log_density, -20)
    samples = grid.eval()(random_rays(3), bins=32, count=8, exploration=0.03)
    torch.testing.assert_close(samples.positions, ((torch.arange(8) + 0.5) / 8).expand(3, 8))
    torch.testing.assert_close(samples.widths, torch.full((3, 8), 1 / 8))


def test_an_opaque_bin_has_samples_before_and_behind_it():
    grid = ProposalGrid(65).eval()
    grid.log_density.data[:] = torch.where(torch.arange(65) >= 32, 40.0, -40.0)[:, None, None]
    rays = Rays.between(torch.tensor([[0.0, 0, -1]]), torch.tensor([[0.0, 0, 1]]), 0.0)
    samples = grid(rays, bins=32, count=12, exploration=0.03)
    opaque = int(grid.weights(rays, 32, torch.tensor([[0.5]])).argmax())
    assert {opaque - 1, opaque, opaque + 1} <= set((32 * samples.positions[0]).long().tolist())
