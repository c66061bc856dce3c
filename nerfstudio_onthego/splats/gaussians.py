"""The scene's parameters, and the conventions that make them mean the same in gsplat and in other viewers."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

NEAR = 0.01
"""Gaussians whose centre is less deep are not drawn."""
BLUR = 0.3
"""The variance, in square pixels, added to every splat."""
FRUSTUM_MARGIN = 0.15
"""Perspective is linearised no farther outside the picture than this share of its size."""
MIN_ALPHA = 1 / 255
MAX_ALPHA = 0.999
MIN_TRANSMITTANCE = 1e-4
"""A pixel that lets less light through takes no more splats."""
DC = 0.28209479177387814
"""The constant harmonic: a Gaussian's mean colour is 0.5 + DC × features_dc."""


class Gaussians(NamedTuple):
    """As optimised and as stored in a PLY file, under splatfacto's names."""

    means: Tensor
    """[n, 3]"""
    scales: Tensor
    """[n, 3]: logarithms of the standard deviations."""
    quats: Tensor
    """[n, 4]: w, x, y, z, of any length."""
    opacities: Tensor
    """[n, 1]: logits."""
    features_dc: Tensor
    """[n, 3]"""
    features_rest: Tensor
    """[n, (degree + 1)² − 1, 3]: coefficients of `harmonics`."""

    def select(self, rows: Tensor) -> "Gaussians":
        return Gaussians(*(values[rows] for values in self))


class Picture(NamedTuple):
    colour: Tensor
    """[3, height, width], over the background."""
    depth: Tensor
    """[height, width]: depths along the optical axis, blended like colours. Divide by `accumulation` for their mean."""
    accumulation: Tensor
    """[height, width]"""

    def stacked(self) -> Tensor:
        """[5, height, width]"""
        return torch.cat([self.colour, self.depth[None], self.accumulation[None]])

    @classmethod
    def unstack(cls, planes: Tensor) -> "Picture":
        return cls(planes[:3], planes[3], planes[4])


def harmonics(x: Any, y: Any, z: Any) -> tuple[Any, ...]:
    """The 15 real spherical harmonics of degrees 1 to 3 at a unit direction, for tensors and inside kernels alike."""
    xx, yy, zz = x * x, y * y, z * z
    return (
        -0.4886025119 * y,
        0.4886025119 * z,
        -0.4886025119 * x,
        1.0925484306 * x * y,
        -1.0925484306 * y * z,
        0.3153915653 * (3 * zz - 1),
        -1.0925484306 * x * z,
        0.5462742153 * (xx - yy),
        -0.5900435899 * y * (3 * xx - yy),
        2.8906114426 * x * y * z,
        -0.4570457995 * y * (5 * zz - 1),
        0.3731763326 * z * (5 * zz - 3),
        -0.4570457995 * x * (5 * zz - 1),
        1.4453057213 * z * (xx - yy),
        -0.5900435899 * x * (xx - 3 * yy),
    )


def rotations(quats: Tensor) -> Tensor:
    """[n, 3, 3], whose columns are the Gaussians' own axes."""
    unit = torch.nn.functional.normalize(quats)[:, :, None]
    w, axis = unit[:, :1], unit[:, 1:]
    identity = torch.eye(3, dtype=quats.dtype, device=quats.device)[None]
    turn = torch.linalg.cross(axis, identity, dim=1)
    return identity + 2 * (w * turn + torch.linalg.cross(axis, turn, dim=1))
