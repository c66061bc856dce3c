import itertools

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from skimage.metrics import structural_similarity

from nerfstudio_onthego.uncertainty.dissimilarity import dissimilarity, ssim_factors
from nerfstudio_onthego.uncertainty.neighbours import neighbour_moments

ALL = torch.ones(8, 8, dtype=torch.bool)


def test_factors_multiply_to_ordinary_ssim():
    photo = torch.rand(8, 8, 1)
    render = 0.5 * photo + 0.2 * torch.rand(8, 8, 1)
    pair = [image[..., 0].double().numpy() for image in (render, photo)]
    expected = structural_similarity(*pair, win_size=5, data_range=1, use_sample_covariance=False, full=True)[1]
    luminance, contrast, structure = ssim_factors(render.expand(8, 8, 3), photo.expand(8, 8, 3), ALL)
    np.testing.assert_allclose((luminance * contrast * structure)[2:6, 2:6], expected[2:6, 2:6], atol=1e-4)


def test_windows_pool_the_channels_of_valid_pixels_only():
    render, photo, valid = 0.4 * torch.rand(8, 8, 3), torch.rand(8, 8, 3), torch.rand(8, 8) > 0.3
    found = dissimilarity(render, photo, valid)
    for row, column in itertools.product(range(8), repeat=2):
        window = slice(max(row - 2, 0), row + 3), slice(max(column - 2, 0), column + 3)
        x, y = (image[window][valid[window]].ravel().numpy() for image in (render, photo))
        luminance = (2 * x.mean() * y.mean() + 1e-4) / (x.mean() ** 2 + y.mean() ** 2 + 1e-4)
        contrast = min(0.98, (2 * x.std() * y.std() + 9e-4) / (x.var() + y.var() + 9e-4))
        structure = min(0.98, (np.cov(x, y, bias=True)[0, 1] + 4.5e-4) / (x.std() * y.std() + 4.5e-4))
        assert found[row, column] == pytest.approx((1 - luminance) * (1 - contrast) * (1 - structure), abs=1e-4)


def test_a_blurry_render_is_far_less_dissimilar_than_a_distractor():
    photo = 0.4 + 0.5 * torch.rand(8, 8, 3)
    blurry, dark_coat = photo.mean().expand(8, 8, 3), 0.1 + 0.05 * torch.rand(8, 8, 3)
    assert dissimilarity(blurry, photo, ALL).mean() < 0.01 * dissimilarity(dark_coat, photo, ALL).mean()


@given(st.integers(1, 300), st.integers(1, 4), st.floats(0.05, 1))
def test_neighbour_moments_equal_brute_force(count, kinds, share):
    tokens = torch.randn(kinds, 16)[torch.randint(kinds, (count,))] + 0.3 * torch.randn(count, 16)
    beta, candidates = torch.rand(count), torch.randperm(count)[: max(1, round(share * count))]
    mean, variance = neighbour_moments(beta, tokens, candidates)
    for token in range(0, count, 17):
        cosines = torch.cosine_similarity(tokens, tokens[token]).tolist()
        others = [other for other in candidates.tolist() if other != token and cosines[other] > 0.75]
        group = beta[[token, *sorted(others, key=lambda other: -cosines[other])[:127]]]
        assert mean[token] == pytest.approx(float(group.mean()), abs=1e-5)
        assert variance[token] == pytest.approx(float(group.var(correction=0)), abs=1e-5)


def test_hue_closes_the_blind_spot_of_equal_brightness():
    wall, coat = 0.4 + 0.05 * torch.rand(8, 8, 3), torch.tensor([0.1, 1.0, 0.175]).expand(8, 8, 3)
    assert dissimilarity(wall, coat, ALL).max() < 1e-3
    assert dissimilarity(wall, coat, ALL, hue=True).min() > 0.05
    grey = [torch.rand(8, 8, 1).expand(8, 8, 3) for _ in range(2)]
    torch.testing.assert_close(dissimilarity(*grey, ALL, hue=True), dissimilarity(*grey, ALL))
