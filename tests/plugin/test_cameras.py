from dataclasses import replace

import numpy as np
import pytest

from nerfstudio_onthego.core.cameras import Lens
from nerfstudio_onthego.demo.capture import orbit_camera
from nerfstudio_onthego.plugin.cameras import from_nerfstudio, to_nerfstudio

PINHOLE = Lens(width=40, height=30, fx=45, fy=43, cx=21, cy=14)


@pytest.mark.parametrize(
    "lens",
    [
        PINHOLE,
        replace(PINHOLE, distortion=(0.1, -0.05, 0.01, -0.02, 0.03), octic=0.2),
        replace(PINHOLE, distortion=(0.1, -0.05, 0.02, 0.01), fisheye=True),
    ],
)
def test_nerfstudio_casts_the_same_rays(lens):
    camera = orbit_camera(lens, 0.2)
    converted = to_nerfstudio([camera])
    theirs = converted.generate_rays(0, keep_shape=True).directions
    for ours in camera, from_nerfstudio(converted):
        directions = ours.directions(lens.pixel_centres())
        np.testing.assert_allclose(directions / np.linalg.norm(directions, axis=-1, keepdims=True), theirs, atol=1e-5)
