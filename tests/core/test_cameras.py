from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nerfstudio_onthego.core.cameras import Lens
from nerfstudio_onthego.core.undistort import covering_pinhole, overlap, warp

PINHOLE = Lens(width=80, height=60, fx=90, fy=85, cx=41, cy=28.5)
small = st.floats(-0.1, 0.1)


@given(small, small, small, small, small, small)
def test_projection_is_the_brown_model_and_unprojection_undoes_it(k1, k2, k3, k4, p1, p2):
    p1, p2 = p1 / 20, p2 / 20
    lens = replace(PINHOLE, distortion=(k1, k2, p1, p2, k3), octic=k4)
    x, y = 0.45, -0.3
    r = x * x + y * y
    radial = 1 + k1 * r + k2 * r**2 + k3 * r**3 + k4 * r**4
    bent = x * radial + 2 * p1 * x * y + p2 * (r + 2 * x * x), y * radial + 2 * p2 * x * y + p1 * (r + 2 * y * y)
    pixel = lens.project(np.array([2 * x, 2 * y, 2]))
    np.testing.assert_allclose(pixel, np.multiply(bent, (90, 85)) + np.array([41, 28.5]))
    np.testing.assert_allclose(lens.unproject(pixel), (x, y, 1), atol=1e-6)


@pytest.mark.parametrize(
    "lens",
    [
        replace(PINHOLE, distortion=(-0.2, 0.05, 0.002, 0)),
        replace(PINHOLE, distortion=(0.2, 0, 0, 0)),
        replace(PINHOLE, distortion=(0.05, 0, 0, 0), fisheye=True),
    ],
)
def test_undistorting_keeps_every_pixel_on_its_ray(lens):
    pinhole = covering_pinhole(lens)
    rays, straight = (model.unproject(model.pixel_centres()).astype("f") for model in (lens, pinhole))
    inside = overlap(lens, pinhole)
    assert np.median(np.abs(warp(rays, lens, pinhole) - straight)[inside]) < 3e-4
    assert np.abs(warp(straight, pinhole, lens) - rays).max() < 0.5 / 85
    assert overlap(pinhole, lens).all()
    assert not inside.all()


def test_resizing_keeps_the_corners_of_the_picture():
    np.testing.assert_allclose(PINHOLE.resized(20, 16).unproject([20, 16]), PINHOLE.unproject([80, 60]))
