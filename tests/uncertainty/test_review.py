import itertools
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from nerfstudio_onthego.capture.patches import PatchSampler
from nerfstudio_onthego.capture.views import View
from nerfstudio_onthego.core.cameras import Camera, Lens
from nerfstudio_onthego.uncertainty.agenda import Agenda, compare
from nerfstudio_onthego.uncertainty.config import UncertaintyConfig
from nerfstudio_onthego.uncertainty.errors import NOISE, coarse_error
from nerfstudio_onthego.uncertainty.features import Features
from nerfstudio_onthego.uncertainty.model import Uncertainty
from nerfstudio_onthego.uncertainty.outline import Evidence, cut
from nerfstudio_onthego.uncertainty.review import Review
from nerfstudio_onthego.uncertainty.witnesses import UNCONFIRMED, Comparison, choose_witnesses, expected_log_error

WIDTH, HEIGHT, TOKEN, STEP = 160, 120, 8, 8
LENS = Lens(width=WIDTH, height=HEIGHT, fx=100, fy=100, cx=80, cy=60)


def wall(index, error=0.0):
    """A patterned wall at depth 1, from a camera that moves right by STEP pixels a photo."""
    pose = np.eye(4)
    pose[0, 3] = index * STEP / LENS.fx
    y, x = np.mgrid[:HEIGHT, index * STEP : WIDTH + index * STEP]
    render = (0.55 + 0.1 * np.sin(x / 5) * np.cos(y / 7))[..., None].repeat(3, -1).astype(np.float32)
    return Comparison(
        camera=Camera(LENS, pose),
        photo=render + np.float32(error),
        render=render,
        depth=np.ones((HEIGHT, WIDTH), np.float32),
        valid=np.ones((HEIGHT, WIDTH), bool),
    )


def box(top, bottom, left, right):
    mask = np.zeros((HEIGHT, WIDTH), bool)
    mask[top:bottom, max(left, 0) : max(right, 0)] = True
    return mask


@settings(max_examples=20, derandomize=True, deadline=None)
@given(st.integers(0, 10**6))
def test_the_cut_is_the_best_of_all_masks(seed):
    rng = np.random.default_rng(seed)
    odds, (below, beside) = rng.normal(size=(3, 4)), rng.random((2, 3, 4))

    def worth(mask):
        border = (below[:-1] * np.diff(mask, axis=-2)).sum((-2, -1)) + (beside[:, :-1] * np.diff(mask)).sum((-2, -1))
        return (odds * mask).sum((-2, -1)) - border

    every = np.array(list(itertools.product([False, True], repeat=12))).reshape(-1, 3, 4)
    assert worth(cut(odds, below, beside)) == pytest.approx(worth(every).max())


@pytest.mark.parametrize("count", [1, 2, 12, 200])
def test_witnesses_are_distinct_others_and_reach_past_a_lingering_distractor(count):
    chosen = choose_witnesses([wall(0).camera] * count if count < 3 else [wall(i).camera for i in range(count)])
    for own, others in enumerate(chosen):
        assert own not in others and len(set(others)) == len(others) >= min(count - 1, 8)
    assert count < 200 or (chosen[0] > count / 4).sum() >= 2


def test_the_expected_error_is_the_second_least_of_those_who_see_the_point():
    behind_a_screen = replace(wall(1), depth=np.full((HEIGHT, WIDTH), 0.5, np.float32))
    masked = replace(wall(1), valid=np.zeros((HEIGHT, WIDTH), bool))
    witnesses = [wall(2, 0.2), wall(4, 0.02), wall(8, 0.05), behind_a_screen, masked]
    expected = np.exp(expected_log_error(wall(0), witnesses))[60] - NOISE
    assert expected[[20, 48, 120]] == pytest.approx([UNCONFIRMED, 0.2, 0.05], rel=0.03)


def test_an_outline_follows_the_photo_and_not_the_tokens():
    true, scene = box(35, 85, 43, 77), wall(0)
    photo = np.where(true[..., None], np.float32([0.9, 0.7, 0.2]), scene.photo)
    expected = np.full(true.shape, np.log(2 * NOISE), np.float32)
    evidence = Evidence(photo=photo, render=scene.render, error=coarse_error(scene.render, photo), expected=expected)
    assert (evidence.outline(0.7 * box(32, 88, 40, 80)) != true).sum() < 20
    assert not evidence.outline(np.zeros(true.shape)).any()


@pytest.fixture(scope="module")
def reviewed():
    """Every photo has a visitor with a faint shadow, a poster that the scene renders wrongly, and a high β on both."""
    looks = np.random.default_rng(0).normal(size=(3, 384)).astype(np.float16)
    comparisons, grids, regions = [], [], []
    for index in range(6):
        left = 16 + 40 * (index % 3)
        visitor, shadow = box(64, 112, left, left + 24), box(64, 112, left + 24, left + 32)
        poster, scene = box(8, 40, 80 - index * STEP, 128 - index * STEP), wall(index)
        photo = scene.photo * np.where(shadow, 0.8, 1).astype(np.float32)[..., None]
        photo[visitor], photo[poster] = (0.9, 0.1, 0.1), (0.2, 0.9, 0.9)
        comparisons.append(replace(scene, photo=photo))
        grids.append(looks[(visitor + 2 * poster)[::TOKEN, ::TOKEN]])
        regions.append((visitor, shadow, poster))
    features, uncertainty = Features(grids, [(WIDTH, HEIGHT)] * 6, "cpu"), Uncertainty(UncertaintyConfig(), 6)
    uncertainty.review.hold(comparisons, [visitor | poster for visitor, _, poster in regions], features, 0.2)
    return uncertainty, features, comparisons, regions


def test_a_review_shuts_out_visitors_and_shadows_but_not_what_all_photos_see(reviewed):
    uncertainty, *_, regions = reviewed
    for view, (visitor, shadow, poster) in enumerate(regions):
        trust = uncertainty.verdict.trust_map(view, (HEIGHT, WIDTH)).numpy()
        assert trust[visitor].mean() < 0.02 and trust[shadow].mean() < 0.1
        assert trust[poster].min() > 0.99 and trust[~(visitor | shadow)].mean() > 0.97


def test_rays_and_whole_views_get_the_same_weights(reviewed):
    uncertainty, features, comparisons, _ = reviewed
    views = [View(camera=own.camera, rgb=(255 * own.photo).astype(np.uint8), valid=own.valid) for own in comparisons]
    pixels = PatchSampler(views, stride=4, device="cpu").sample(2000, 1, side=1)
    photo = torch.from_numpy(comparisons[1].photo)
    whole = uncertainty.weight_map(features, 1, photo, photo, 0.5)[pixels.pixels[..., 1], pixels.pixels[..., 0]]
    assert 0.8 < whole.mean() < 0.95
    assert (uncertainty.pixel_weights(pixels.rgb, pixels, features, 0.5) - whole).abs().mean() < 0.01


def test_pixels_that_the_user_masked_are_no_evidence():
    scene, hidden = wall(0), box(20, 60, 20, 60)
    view = View(camera=scene.camera, rgb=(255 * scene.photo * ~hidden[..., None]).round().astype("u1"), valid=~hidden)
    drawn = torch.from_numpy(scene.render), torch.from_numpy(scene.depth)
    assert compare(view, *drawn, np.zeros_like(hidden)).error.max() < 0.005


@pytest.mark.parametrize("gain", [0.5, 0.75, 1.3])
def test_a_photo_of_another_exposure_is_no_shadow(gain):
    scene, shadow = wall(0), box(20, 60, 20, 60)
    photo = gain * scene.photo * np.where(shadow, 0.6, 1)[..., None]
    view = View(camera=scene.camera, rgb=(255 * photo).round().astype("u1"), valid=scene.valid)
    drawn = torch.from_numpy(scene.render), torch.from_numpy(scene.depth)
    seen = compare(view, *drawn, np.zeros((HEIGHT // 2, WIDTH // 2), bool))
    expected = np.full(seen.error.shape, np.log(2 * NOISE), np.float32)
    evidence = Evidence(photo=seen.photo, render=seen.render, error=seen.error, expected=expected)
    assert (evidence.outline(np.zeros(expected.shape)) != shadow[::2, ::2]).mean() < 0.01


@pytest.mark.parametrize(("first", "steps", "due"), [(0, 10, [2, 5]), (0, 1, [0]), (7, 10, [7])])
def test_each_review_is_held_once_and_a_late_start_catches_up(first, steps, due):
    agenda, review, held = Agenda(shares=(0.2, 0.5), pixels=1, total_pixels=1), Review(1), []
    for step in range(first, steps):
        if agenda.is_due(review, step, steps):
            review.progress.fill_((step + 1) / steps)
            held.append(step)
    assert held == due
    assert [step for step in range(10, 100) if agenda.is_due(review, step, 100)] == [20, 50]


def test_a_checkpoint_keeps_the_review_and_one_without_any_resumes(reviewed):
    resumed = Uncertainty(UncertaintyConfig(), 6)
    resumed.load_state_dict(Uncertainty(UncertaintyConfig(recipe="gated"), 6).state_dict())
    assert resumed.verdict is None
    resumed.load_state_dict(reviewed[0].state_dict())
    assert torch.equal(resumed.verdict.trust, reviewed[0].verdict.trust)
