import pytest
import torch
from skimage.metrics import structural_similarity

from nerfstudio_onthego.splats.photometric import SSIM_SHARE, photometric_loss, photometric_twin


def pictures(height, width):
    generator = torch.Generator().manual_seed(0)
    photo = torch.rand(3, height, width, generator=generator)
    weights = (2 * torch.rand(height, width, generator=generator)).clamp(max=1)
    return photo + 0.2 * torch.randn(photo.shape, generator=generator), photo, weights


def loss_and_gradient(function, render, photo, weights):
    render = render.clone().requires_grad_()
    loss = function(render, photo, weights)
    (3 * loss).backward()
    return loss.detach(), render.grad * render.numel()


@pytest.mark.parametrize("size", [(1, 1), (3, 8), (24, 17), (40, 63)])
def test_kernel_matches_the_twin(size):
    found, expected = (loss_and_gradient(loss, *pictures(*size)) for loss in (photometric_loss, photometric_twin))
    torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-4)


def test_it_mixes_absolute_error_with_the_usual_ssim(device):
    render, photo, _ = (torch.nn.functional.pad(picture, (10,) * 4) for picture in pictures(20, 30))
    options = {"gaussian_weights": True, "use_sample_covariance": False, "data_range": 1, "channel_axis": 0}
    ssim = structural_similarity(render.numpy(), photo.numpy(), full=True, **options)[1].mean()
    expected = (1 - SSIM_SHARE) * (render - photo).abs().mean() + SSIM_SHARE * (1 - ssim)
    found = photometric_loss(render.to(device), photo.to(device), torch.ones(40, 50, device=device))
    torch.testing.assert_close(found.cpu(), expected)


def test_what_a_pixel_of_weight_zero_shows_changes_nothing():
    render, photo, weights = pictures(30, 30)
    weights[10:20, 5:15] = 0
    before = loss_and_gradient(photometric_loss, render, photo, weights)
    after = loss_and_gradient(photometric_loss, render, photo.where(weights > 0, 1 - photo), weights)
    assert all(map(torch.equal, before, after))
    assert not before[1][:, weights == 0].any()
