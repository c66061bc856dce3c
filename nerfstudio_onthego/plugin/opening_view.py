"""Where the viewer's camera starts. nerfstudio's fixed pose often lies inside a wall, or where no photo looked."""

from collections.abc import Sequence

import numpy as np
from nerfstudio.viewer.viewer import VISER_NERFSTUDIO_SCALE_RATIO
from viser import ClientHandle

from nerfstudio_onthego.core.cameras import Camera

_STEP_AHEAD = 0.04
"""In scene units: past the camera's own icon, which would fill the view."""


def most_typical(cameras: Sequence[Camera]) -> int:
    """The camera nearest to the mean of all, in place and in direction."""
    poses = np.array([camera.to_world[:3, 2:].ravel() for camera in cameras])
    return int(np.square(poses - poses.mean(0)).sum(1).argmin())


def look_through(client: ClientHandle, camera: Camera) -> None:
    """Move a browser to a camera in the scene's frame. Dragging then orbits the subject."""
    _, down, forward = camera.to_world[:3, :3].T
    reach = max(-camera.centre @ forward, 0.3)
    with client.atomic():
        client.camera.position = VISER_NERFSTUDIO_SCALE_RATIO * (camera.centre + _STEP_AHEAD * forward)
        client.camera.look_at = VISER_NERFSTUDIO_SCALE_RATIO * (camera.centre + reach * forward)
        client.camera.up_direction = (0.0, 0.0, 1.0) if down[2] < -0.5 else -down
        client.camera.fov = float(2 * np.arctan(camera.lens.height / 2 / camera.lens.fy))
