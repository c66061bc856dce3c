"""Our cameras as nerfstudio's, and back."""

from collections.abc import Sequence

import numpy as np
import torch
from nerfstudio.cameras.cameras import Cameras, CameraType

from nerfstudio_onthego.core.cameras import OPENGL_TO_OPENCV, Camera, Lens
from nerfstudio_onthego.core.lens_fit import without_rational_terms


def to_nerfstudio(cameras: Sequence[Camera]) -> Cameras:
    """nerfstudio has no rational lens: the nearest one that it has stands in."""
    lenses = [without_rational_terms(camera.lens) for camera in cameras]

    def column(name: str, dtype: torch.dtype = torch.float32) -> torch.Tensor:
        return torch.tensor([[getattr(lens, name)] for lens in lenses], dtype=dtype)

    distorted = not all(lens.is_pinhole for lens in lenses)
    return Cameras(
        camera_to_worlds=torch.tensor(
            np.stack([(camera.to_world @ OPENGL_TO_OPENCV)[:3] for camera in cameras])
        ).float(),
        fx=column("fx"),
        fy=column("fy"),
        cx=column("cx"),
        cy=column("cy"),
        width=column("width", torch.long),
        height=column("height", torch.long),
        distortion_params=torch.tensor([lens.nerfstudio_distortion for lens in lenses]).float() if distorted else None,
        camera_type=[CameraType.FISHEYE if lens.fisheye else CameraType.PERSPECTIVE for lens in lenses],
    )


def from_nerfstudio(camera: Cameras) -> Camera:
    """One perspective or fisheye camera."""
    k1, k2, k3, k4, p1, p2 = (
        [0.0] * 6 if camera.distortion_params is None else camera.distortion_params.ravel().tolist()
    )
    fisheye = int(camera.camera_type) == CameraType.FISHEYE.value
    lens = Lens(
        width=int(camera.width),
        height=int(camera.height),
        fx=float(camera.fx),
        fy=float(camera.fy),
        cx=float(camera.cx),
        cy=float(camera.cy),
        distortion=(k1, k2, k3, k4) if fisheye else (k1, k2, p1, p2, k3),
        fisheye=fisheye,
        octic=0.0 if fisheye else k4,
    )
    pose = np.eye(4)
    pose[:3] = camera.camera_to_worlds.reshape(3, 4).numpy(force=True)
    return Camera(lens, pose @ OPENGL_TO_OPENCV)
