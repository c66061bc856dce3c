import numpy as np
import pytest
import torch
from scipy.spatial.transform import Rotation

from nerfstudio_onthego.core.cameras import Camera, Lens
from nerfstudio_onthego.splats.gaussians import Gaussians


@pytest.fixture(scope="session")
def random_scene():
    """Makes a turned, off-centre camera and Gaussians in front of, beside and behind it."""

    def make(seed, *, count=150, width=75, height=45, degree=3, log_scale=-2.5):
        generator = torch.Generator().manual_seed(seed)

        def normal(*shape):
            return torch.randn(count, *shape, generator=generator)

        to_world = np.eye(4)
        to_world[:3, :3], to_world[:3, 3] = Rotation.random(random_state=seed).as_matrix(), (0.3, -0.2, 0.5)
        lens = Lens(width=width, height=height, fx=60.0, fy=55.0, cx=0.45 * width, cy=0.55 * height)
        local = normal(3) + torch.tensor([0, 0, 2.0])
        gaussians = Gaussians(
            means=local @ torch.tensor(to_world[:3, :3].T).float() + torch.tensor(to_world[:3, 3]).float(),
            scales=0.8 * normal(3) + log_scale,
            quats=normal(4),
            opacities=2 * normal(1),
            features_dc=1.5 * normal(3),
            features_rest=0.3 * normal((degree + 1) ** 2 - 1, 3),
        )
        return gaussians, Camera(lens, to_world)

    return make
