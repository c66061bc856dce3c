import numpy as np
import pytest

from nerfstudio_onthego.core.cameras import Lens
from nerfstudio_onthego.demo.capture import orbit_camera
from nerfstudio_onthego.demo.scene import courtyard, shade


@pytest.fixture(scope="session")
def walk():
    """Twelve cameras on a walk round the empty courtyard, and their pictures, large enough for SIFT."""
    lens = Lens(width=240, height=176, fx=220, fy=220, cx=120, cy=88)
    cameras = [orbit_camera(lens, index / 45) for index in range(12)]
    colours = [shade(courtyard(), one.centre, one.directions(lens.pixel_centres()).reshape(-1, 3)) for one in cameras]
    return cameras, (255 * np.reshape(colours, (12, 176, 240, 3))).astype(np.uint8)
