import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation
from torch import nn

from nerfstudio_onthego.splats.densify import ROUNDS, Densifier, replace_parameters, round_ending_at, split
from nerfstudio_onthego.splats.exposure import Exposure
from nerfstudio_onthego.splats.gaussians import Gaussians
from nerfstudio_onthego.splats.photometric import photometric_loss
from nerfstudio_onthego.splats.rasteriser import rasterise

GROWING = ROUNDS // 2


def densifier_for(gaussians, cap):
    densifier = Densifier(cap).to(gaussians.means.device)
    densifier.reset(len(gaussians.means))
    return densifier


def split_rows(rows):
    return set(rows.bincount().eq(2).nonzero()[:, 0].tolist())


@given(steps=st.integers(ROUNDS, 5000))
def test_every_round_ends_once(steps):
    assert [number for step in range(steps) if (number := round_ending_at(step, steps))] == list(range(1, ROUNDS + 1))


@given(cap=st.integers(100, 3000), loudness=st.floats(1e-6, 1e6))
def test_growth_reaches_the_cap_and_never_passes_it(random_scene, cap, loudness):
    gaussians, _ = random_scene(0, count=50)
    densifier = densifier_for(gaussians, cap)
    for number in range(1, ROUNDS + 1):
        gaussians.opacities.fill_(2)
        densifier.observe(loudness * torch.rand(len(gaussians.means), 2), 100)
        gaussians, _ = densifier.refine(gaussians, number) or (gaussians, None)
        assert len(gaussians.means) <= cap
    assert len(gaussians.means) == cap


def test_many_views_outvote_one_loud_one(random_scene):
    gaussians, _ = random_scene(0, count=4)
    gaussians.opacities.fill_(2)
    densifier = densifier_for(gaussians, 1000)
    for view in range(20):
        densifier.observe(torch.tensor([50.0 if view == 0 else 0.01, 1, 0.01, 0.01])[:, None].expand(-1, 2), 100)
    assert split_rows(densifier.refine(gaussians, GROWING)[1]) == {1}


def test_a_distractor_of_weight_zero_splits_nothing(random_scene):
    gaussians, camera = random_scene(0)
    gaussians.means.requires_grad_()
    photo = rasterise(gaussians, camera, torch.zeros(3)).colour.detach()
    photo[:, 10:30, 20:50] = torch.rand(3, 20, 30)

    def splits(weight):
        weights, pull, densifier = torch.ones(45, 75), torch.empty(150, 2), densifier_for(gaussians, 1000)
        weights[10:30, 20:50] = weight
        photometric_loss(rasterise(gaussians, camera, torch.zeros(3), pull=pull).colour, photo, weights).backward()
        densifier.observe(pull * (pull > 1e-7), camera.lens.fx)  # Less is SSIM's rounding at a perfect fit.
        return split_rows(densifier.refine(gaussians, GROWING)[1])

    assert len(splits(1)) > 20
    assert not splits(0)


@pytest.mark.parametrize(("views", "survivors"), [(0, 2), (25, 1)])
def test_only_what_was_seen_and_not_needed_fades_away(random_scene, views, survivors):
    gaussians, _ = random_scene(0, count=3)
    gaussians.opacities.copy_(torch.tensor([[0.9], [0.2], [torch.nan]]).logit())
    densifier, survivor = densifier_for(gaussians, 1), gaussians.means[:survivors]
    for number in range(1, ROUNDS + 1):
        for _ in range(views):
            densifier.observe(torch.ones(len(gaussians.means), 2), 100)
        gaussians, _ = densifier.refine(gaussians, number) or (gaussians, None)
    assert torch.equal(gaussians.means, survivor)


def test_halves_lie_along_the_longest_axis(random_scene):
    parents, _ = random_scene(4)
    first, second = split(parents)
    sigmas, longest = parents.scales.exp().max(1)
    turns = Rotation.from_quat(parents.quats, scalar_first=True)
    offsets = torch.tensor(turns.inv().apply(first.means - parents.means)).float() / sigmas[:, None]
    torch.testing.assert_close(offsets, 0.6 * torch.eye(3)[longest], atol=1e-4, rtol=0)
    torch.testing.assert_close((first.means + second.means) / 2, parents.means)
    assert (first.scales < parents.scales).all()
    assert (first.opacities < parents.opacities).all()


def test_exposure_recovers_gains_around_their_mean():
    gains, picture, exposure = torch.tensor([[0.5, 1, 1], [1, 1.25, 1], [2, 0.8, 1]]), torch.rand(3, 4, 4), Exposure(3)
    optimiser = torch.optim.Adam(exposure.parameters(), 0.05)
    for _ in range(200):
        optimiser.zero_grad()
        sum((exposure(picture, i) - gains[i, :, None, None] * picture).square().sum() for i in range(3)).backward()
        optimiser.step()
    found = torch.stack([exposure(torch.ones(3, 1, 1), i).ravel() for i in range(3)])
    torch.testing.assert_close(found, gains, atol=1e-3, rtol=0)


@pytest.mark.parametrize("degree", [0, 3])
def test_training_goes_on_through_refinement(random_scene, device, degree):
    target, camera = random_scene(5, count=400, degree=degree)
    background, weights = torch.zeros(3, device=device), torch.ones(45, 75, device=device)
    photo = rasterise(Gaussians(*(values.to(device) for values in target)), camera, background).colour.clamp(0, 1)
    parameters = nn.ParameterDict(target.select(torch.arange(60))._asdict()).to(device)
    optimisers = {name: torch.optim.Adam([values], 0.02, fused=True) for name, values in parameters.items()}
    densifier, losses = densifier_for(Gaussians(**parameters), 500), []
    for step in range(300):
        gaussians = Gaussians(**parameters)
        pull = torch.empty(len(gaussians.means), 2, device=device)
        losses.append(photometric_loss(rasterise(gaussians, camera, background, pull=pull).colour, photo, weights))
        losses[-1].backward()
        for optimiser in optimisers.values():
            optimiser.step()
            optimiser.zero_grad()
        densifier.observe(pull, camera.lens.fx)
        if (number := round_ending_at(step, 300)) and (refined := densifier.refine(gaussians, number)):
            replace_parameters(parameters, optimisers, *refined)
    assert len(parameters["means"]) > 400
    assert losses[-1] < 0.15 * losses[0]
