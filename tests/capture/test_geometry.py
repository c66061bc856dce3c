import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from nerfstudio_onthego.capture.frame import SceneFrame
from nerfstudio_onthego.capture.patches import PatchSampler
from nerfstudio_onthego.capture.views import View
from nerfstudio_onthego.core.cameras import Camera, Lens
from nerfstudio_onthego.demo.capture import orbit_camera


def lens(width=64, height=48):
    return Lens(width=width, height=height, fx=50, fy=55, cx=width / 2 + 1, cy=height / 2)


@given(st.integers(0, 1000), st.floats(1e-3, 1e3))
def test_the_subject_ends_at_the_origin_in_any_world(seed, unit):
    turn, shift = Rotation.random(random_state=seed).as_matrix(), np.array([5e5, -3e6, 40])
    world = SceneFrame(transform=np.c_[turn, shift], scale=unit)
    cameras = [world.camera(orbit_camera(lens(), share)) for share in np.linspace(0, 2, 20)]
    frame = SceneFrame.fitted_to(cameras)
    subject, above = frame.points(world.points(np.array([[0, 0, 0.7], [0, 0, 4.7]])))
    np.testing.assert_allclose(frame.world_camera(frame.camera(cameras[0])).to_world, cameras[0].to_world, atol=1e-9)
    assert np.linalg.norm(subject) < 0.02
    np.testing.assert_allclose(above, (0, 0, 0.9), atol=0.08)


@pytest.mark.parametrize("turn", [0.0, 0.3], ids=["parallel", "diverging"])
def test_cameras_without_a_common_subject_still_face_the_origin(turn):
    poses = np.tile(np.eye(4), (5, 1, 1))
    poses[:, 0, 3] = np.arange(-2, 3)
    poses[:, :3, :3] = Rotation.from_rotvec(np.outer(turn * np.arange(-2, 3), (0, 1, 0))).as_matrix()
    cameras = [Camera(lens(), pose) for pose in poses]
    frame = SceneFrame.fitted_to(cameras)
    assert all(0.3 < frame.camera(camera).project(np.zeros(3))[1] < 1.1 for camera in cameras)


def coordinate_view(width, height, share):
    """Each pixel's colour is its column, its row and the view's width."""
    rgb = np.dstack([*np.meshgrid(np.arange(width), np.arange(height)), np.full((height, width), width)])
    return View(camera=orbit_camera(lens(width, height), share), rgb=rgb.astype("u1"), valid=rgb[..., 0] % 2 == 0)


@pytest.mark.parametrize("stride", [1, 4])
def test_patches_hold_the_right_pixels_and_rays(device, stride):
    views = [coordinate_view(64, 48, 0), coordinate_view(40, 70, 0.5)]
    sampler = PatchSampler(views, stride=stride, device=device)
    patches = sampler.sample(200)
    assert (patches.pixels[..., 0].diff(dim=2) == stride).all()
    assert (patches.pixels[..., 1].diff(dim=1) == stride).all()
    assert torch.equal((255 * patches.rgb[..., :2]).round().long(), patches.pixels)
    assert torch.equal(patches.valid, patches.pixels[..., 0] % 2 == 0)
    origins, directions = (part.view(200, 8, 8, 3).cpu().numpy() for part in sampler.rays(patches))
    for index, view in enumerate(patches.view.tolist()):
        assert round(255 * float(patches.rgb[index, 0, 0, 2])) == views[view].camera.lens.width
        pixels, _ = views[view].camera.project(origins[index] + 3 * directions[index])
        np.testing.assert_allclose(pixels, patches.pixels[index].cpu() + 0.5, atol=1e-3)


def test_borders_are_drawn_as_often_as_the_middle():
    pixels = PatchSampler([coordinate_view(150, 100, 0)], stride=4, device="cpu").sample(40_000).pixels
    counts = torch.bincount(pixels[:, 0, :, 0].flatten(), minlength=150)
    assert counts.min() > 0.85 * counts[60:90].float().mean()


def test_a_photo_smaller_than_a_patch_stays_in_bounds():
    patches = PatchSampler([coordinate_view(10, 6, 0)], stride=4, device="cpu").sample(50)
    assert torch.equal((255 * patches.rgb[..., :2]).round().long(), patches.pixels)
