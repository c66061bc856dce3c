"""One camera model for all methods: OpenCV's axes and lenses, with pixel centres at halves (docs/conventions.md)."""

from dataclasses import dataclass, replace
from typing import Self

import cv2
import numpy as np

OPENGL_TO_OPENCV = np.diag([1.0, -1.0, -1.0, 1.0])
"""Right-multiply a camera-to-world matrix by this to change its camera axes, either way."""

_EYE = np.eye(3)
_UNDISTORT_UNTIL = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 50, 1e-6)


@dataclass(frozen=True, kw_only=True)
class Lens:
    """What maps directions in the camera's frame (x right, y down, z forward) to pixels."""

    width: int
    height: int
    fx: float
    fy: float
    cx: float
    cy: float
    distortion: tuple[float, ...] = ()
    """In OpenCV's order: k1 k2 p1 p2 [k3 [k4 k5 k6]], or k1 k2 k3 k4 for a fisheye. Empty for none."""
    fisheye: bool = False
    octic: float = 0.0
    """The radial r⁸ coefficient, which nerfstudio calls k4 and OpenCV's ordinary lens lacks."""

    @property
    def matrix(self) -> np.ndarray:
        return np.array([[self.fx, 0, self.cx], [0, self.fy, self.cy], [0, 0, 1]], dtype=float)

    @property
    def is_pinhole(self) -> bool:
        return not self.fisheye and not any(self.distortion) and not self.octic

    @property
    def nerfstudio_distortion(self) -> tuple[float, ...]:
        """k1 k2 k3 k4 p1 p2, which has no place for the terms of a rational lens."""
        a, b, c, d, e = (*self.distortion, 0.0, 0.0, 0.0, 0.0, 0.0)[:5]
        return (a, b, c, d, 0.0, 0.0) if self.fisheye else (a, b, e, self.octic, c, d)

    @property
    def _coefficients(self) -> np.ndarray:
        return np.array(self.distortion or (0.0,) * 4)

    def _octic_shift(self, plane: np.ndarray) -> np.ndarray:
        return self.octic * np.square(plane).sum(-1, keepdims=True) ** 4 * plane * (self.fx, self.fy)

    def resized(self, width: int, height: int) -> Self:
        """The lens of the same picture resampled to another size."""
        x, y = width / self.width, height / self.height
        return replace(self, width=width, height=height, fx=self.fx * x, fy=self.fy * y, cx=self.cx * x, cy=self.cy * y)

    def fitted_to_file(self, size: tuple[int, int]) -> Self:
        """The lens of a file that may be a resized copy. Raises ValueError if it has another shape."""
        # Give or take a pixel of rounding on either side.
        if abs(size[0] * self.height - size[1] * self.width) > max(self.width + self.height, sum(size)):
            calibrated = f"{self.width}×{self.height}"
            raise ValueError(f"it is calibrated for {calibrated} pixels, but the file has {size[0]}×{size[1]}")
        return self.resized(*size)

    def pixel_centres(self) -> np.ndarray:
        """[height, width, 2] as (x, y)."""
        return np.stack(np.meshgrid(np.arange(self.width), np.arange(self.height)), axis=-1) + 0.5

    def project(self, points: np.ndarray) -> np.ndarray:
        """Points [..., 3] in the camera's frame, in front of it, to pixels [..., 2]."""
        flat = np.asarray(points, dtype=float).reshape(-1, 1, 3)
        if self.is_pinhole or not len(flat):
            pixels = flat[..., :2] / flat[..., 2:] * (self.fx, self.fy) + (self.cx, self.cy)
        else:
            model = cv2.fisheye.projectPoints if self.fisheye else cv2.projectPoints
            pixels = model(flat, np.zeros(3), np.zeros(3), self.matrix, self._coefficients)[0]
            if self.octic:
                pixels = pixels + self._octic_shift(flat[..., :2] / flat[..., 2:])
        return pixels.reshape(*np.shape(points)[:-1], 2)

    def unproject(self, pixels: np.ndarray) -> np.ndarray:
        """Pixels [..., 2] to the points [..., 3] at depth 1 that they see, in the camera's frame."""
        flat = np.asarray(pixels, dtype=float).reshape(-1, 1, 2)
        if self.is_pinhole or not len(flat):
            plane = (flat - (self.cx, self.cy)) / (self.fx, self.fy)
        elif self.fisheye:
            plane = cv2.fisheye.undistortPoints(flat, self.matrix, self._coefficients)
        else:
            plane = np.zeros_like(flat)
            for _ in range(10 if self.octic else 1):
                rest = flat - self._octic_shift(plane)
                plane = cv2.undistortPointsIter(rest, self.matrix, self._coefficients, _EYE, _EYE, _UNDISTORT_UNTIL)
        return np.concatenate([plane, np.ones_like(plane[..., :1])], axis=-1).reshape(*np.shape(pixels)[:-1], 3)


@dataclass(frozen=True, eq=False)
class Camera:
    """A lens at one place."""

    lens: Lens
    to_world: np.ndarray
    """[4, 4], rigid: from the camera's frame to the world."""

    @property
    def centre(self) -> np.ndarray:
        return self.to_world[:3, 3]

    @property
    def from_world(self) -> np.ndarray:
        return np.linalg.inv(self.to_world)

    def project(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """World points [..., 3] to pixels [..., 2] and depths [...] along the optical axis."""
        local = (points - self.centre) @ self.to_world[:3, :3]
        return self.lens.project(local), local[..., 2]

    def directions(self, pixels: np.ndarray) -> np.ndarray:
        """World directions [..., 3] through pixels [..., 2], scaled so that a step of 1 is a depth of 1."""
        return self.lens.unproject(pixels) @ self.to_world[:3, :3].T
