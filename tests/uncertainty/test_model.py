import numpy as np
import pytest
import torch

from nerfstudio_onthego.capture.layouts import read_capture
from nerfstudio_onthego.capture.patches import PatchSampler
from nerfstudio_onthego.capture.views import load_views
from nerfstudio_onthego.field.config import FieldConfig
from nerfstudio_onthego.field.radiance import RadianceField
from nerfstudio_onthego.field.schedule import Stage
from nerfstudio_onthego.field.space import Rays
from nerfstudio_onthego.uncertainty.config import UncertaintyConfig
from nerfstudio_onthego.uncertainty.dissimilarity import dissimilarity
from nerfstudio_onthego.uncertainty.features import Features
from nerfstudio_onthego.uncertainty.model import Uncertainty


@pytest.fixture(scope="module")
def views(tiny_capture):
    return load_views(read_capture(tiny_capture).train[:3])


def two_kinds_of_token(device):
    """The left half of each photo looks like one thing and the right half like another."""
    grid = np.random.default_rng(0).normal(size=(1, 2, 384)).astype(np.float16).repeat(4, axis=1).repeat(6, axis=0)
    return Features([grid] * 3, [(64, 48)] * 3, device)


@pytest.mark.parametrize("recipe", ["gated", "paper"])
def test_neither_loss_reaches_the_other_network(views, device, recipe):
    field = RadianceField(FieldConfig(finest=64, log2_rows=10, proposal_side=8), photos=3).to(device)
    uncertainty = Uncertainty(UncertaintyConfig(recipe=recipe), 3).to(device)
    sampler = PatchSampler(views, stride=4, device=device)
    patches = sampler.sample(8)
    rendering = field(Rays.between(*sampler.rays(patches), 0.05), Stage(0.5), patches.view.repeat_interleave(64))
    render = rendering.over(0.5).view_as(patches.rgb)
    weights, predictor_loss = uncertainty(render, patches, two_kinds_of_token(device), 0.5)
    scene_loss = sum(field.losses(rendering, Stage(0.5), patches.rgb.view(-1, 3), weights.view(-1)).values())

    for loss, own, other in (scene_loss, field, uncertainty), (predictor_loss, uncertainty, field):
        foreign = torch.autograd.grad(loss, list(other.parameters()), retain_graph=True, allow_unused=True)
        assert all(grad is None for grad in foreign)
        assert all(
            grad.abs().max() > 0 for grad in torch.autograd.grad(loss, list(own.parameters()), retain_graph=True)
        )


@pytest.mark.parametrize("ablation", ["squared-error", "ordinary-ssim", "joint-loss", "no-neighbours"])
def test_each_ablation_changes_what_is_learned(views, ablation):
    patches = PatchSampler(views, stride=4, device="cpu").sample(8)
    features, gradients = two_kinds_of_token("cpu"), []
    for choice in "none", ablation:
        torch.manual_seed(0)
        uncertainty = Uncertainty(UncertaintyConfig(recipe="paper", ablation=choice), 3)
        render = (0.9 * patches.rgb.flip(1)).requires_grad_()
        weights, loss = uncertainty(render, patches, features, 0.5)
        loss.backward()
        assert (render.grad is not None) == weights.requires_grad == (choice == "joint-loss")
        gradients.append(uncertainty.hidden[0].weight.grad)
    assert not torch.allclose(*gradients, rtol=1e-3)


def test_the_papers_beta_settles_at_twice_the_root_of_the_dissimilarity(views):
    patches = PatchSampler(views, stride=4, device="cpu").sample(8)
    features = Features([np.ones((1, 1, 384), np.float16)] * 3, [(64, 48)] * 3, "cpu")
    uncertainty, render = Uncertainty(UncertaintyConfig(recipe="paper"), 3).eval(), 0.6 * patches.rgb.flip(1)
    optimizer = torch.optim.Adam(uncertainty.parameters(), lr=1e-3)
    for _ in range(300):
        optimizer.zero_grad()
        weights, loss = uncertainty(render, patches, features, 1.0)
        loss.backward()
        optimizer.step()
    beta = 2 * (1000 * dissimilarity(render, patches.rgb, patches.valid)).clamp(max=5).mean().sqrt().item()
    assert uncertainty.beta_map(features.grid(0), 1, 1).item() == pytest.approx(beta, rel=0.02)
    assert weights.mean() == pytest.approx((0.1 / (0.1 + 2 * (beta - 0.1))) ** 2, rel=0.05)


def test_what_never_matches_is_shut_out_and_the_rest_keeps_its_weight(views, device):
    sampler, features = PatchSampler(views, stride=2, device=device), two_kinds_of_token(device)
    uncertainty = Uncertainty(UncertaintyConfig(), 3).to(device)
    optimizer = torch.optim.Adam(uncertainty.parameters(), lr=3e-3)
    for _ in range(200):
        patches = sampler.sample(16)
        left = patches.pixels[..., :1] < 32
        render = torch.where(left, patches.rgb + 0.03 * torch.randn_like(patches.rgb), 0.05)
        optimizer.zero_grad()
        weights, loss = uncertainty(render, patches, features, 0.5)
        loss.backward()
        optimizer.step()
    assert weights[left[..., 0]].mean() > 0.8
    assert weights[~left[..., 0]].mean() < 0.02
