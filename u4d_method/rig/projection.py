"""Compiled projection and image look-up, for the millions of points a frame that the stages handle."""

from functools import lru_cache

import numpy as np
from numba import njit

from nerfstudio_onthego.core.cameras import Camera, Lens


def project(camera: Camera, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """As `Camera.project`, but NaN for points behind the camera or so far out that distortion folds them back."""
    flat = np.ascontiguousarray(points, np.float32).reshape(-1, 3)
    pixels, depth = _project(flat, np.ascontiguousarray(camera.to_world, float), _packed(camera.lens))
    return pixels.reshape(*points.shape[:-1], 2), depth.reshape(points.shape[:-1])


def in_image(lens: Lens, pixels: np.ndarray) -> np.ndarray:
    x, y = pixels[..., 0], pixels[..., 1]
    return (x >= 0) & (y >= 0) & (x < lens.width) & (y < lens.height)


def rays(camera: Camera, pixels: np.ndarray) -> np.ndarray:
    """As `Camera.directions`, interpolated from a table; exact within the image, clamped outside."""
    return sample(_ray_table(camera.lens), pixels + 1) @ camera.to_world[:3, :3].T.astype(np.float32)


def lift(camera: Camera, pixels: np.ndarray, depth: np.ndarray) -> np.ndarray:
    """The world points that lie at `depth` behind `pixels`."""
    return camera.centre.astype(np.float32) + rays(camera, pixels) * depth[..., None]


def sample(image: np.ndarray, pixels: np.ndarray) -> np.ndarray:
    """Bilinear values of an image [height, width(, channels)] at pixels [..., 2]. Borders extend; NaN gives NaN."""
    planes = np.ascontiguousarray(image, np.float32).reshape(*image.shape[:2], -1)
    values = _sample(planes, np.ascontiguousarray(pixels, np.float32).reshape(-1, 2))
    return values.reshape(*pixels.shape[:-1], *image.shape[2:])


def nearest(image: np.ndarray, pixels: np.ndarray) -> np.ndarray:
    """The values of the pixels that contain `pixels`. Borders extend; NaN reads the first pixel."""
    x = np.fmin(np.fmax(pixels[..., 0], 0), image.shape[1] - 1).astype(np.intp)
    y = np.fmin(np.fmax(pixels[..., 1], 0), image.shape[0] - 1).astype(np.intp)
    return image[y, x]


def centres(mask: np.ndarray) -> np.ndarray:
    """[n, 2]: the centres of a mask's pixels, in the order of `image[mask]`."""
    y, x = np.divmod(np.flatnonzero(mask), mask.shape[1])
    return np.stack([x, y], axis=-1).astype(np.float32) + 0.5


def resized(camera: Camera, shape: tuple[int, ...]) -> Camera:
    """The camera of the same picture at `shape` (height, width)."""
    return Camera(camera.lens.resized(shape[1], shape[0]), camera.to_world)


@lru_cache(maxsize=128)
def _ray_table(lens: Lens) -> np.ndarray:
    """With a border of one pixel, so that the image's outermost half pixel interpolates too."""
    x, y = np.meshgrid(np.arange(-1, lens.width + 1), np.arange(-1, lens.height + 1))
    return lens.unproject(np.stack([x, y], axis=-1) + 0.5).astype(np.float32)


@lru_cache(maxsize=1024)
def _packed(lens: Lens) -> np.ndarray:
    corners = lens.unproject(np.array([[0, 0], [lens.width, 0], [0, lens.height], [lens.width, lens.height]]))
    reach = np.inf if lens.is_pinhole or lens.fisheye else 2 * (corners[:, :2] ** 2).sum(-1).max()
    coefficients = np.pad(np.array(lens.distortion, float), (0, 8 - len(lens.distortion)))
    return np.array([lens.fx, lens.fy, lens.cx, lens.cy, *coefficients, lens.octic, lens.fisheye, reach])


@njit(cache=True, error_model="numpy")
def _project(points: np.ndarray, to_world: np.ndarray, lens: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    pixels, depth = np.empty((len(points), 2), np.float32), np.empty(len(points), np.float32)
    fx, fy, cx, cy, k1, k2, p1, p2, k3, k4, k5, k6, octic, fisheye, reach = lens
    m = to_world
    for i in range(len(points)):
        a, b, c = points[i, 0] - m[0, 3], points[i, 1] - m[1, 3], points[i, 2] - m[2, 3]
        z = a * m[0, 2] + b * m[1, 2] + c * m[2, 2]
        x, y = (a * m[0, 0] + b * m[1, 0] + c * m[2, 0]) / z, (a * m[0, 1] + b * m[1, 1] + c * m[2, 1]) / z
        r2 = x * x + y * y
        if not (z > 0 and r2 <= reach):
            u = v = np.nan
        elif fisheye:
            radius = max(np.sqrt(r2), 1e-9)
            t2 = np.arctan(radius) ** 2
            gain = np.sqrt(t2) * (1 + t2 * (k1 + t2 * (k2 + t2 * (p1 + t2 * p2)))) / radius
            u, v = x * gain, y * gain
        else:
            gain = (1 + r2 * (k1 + r2 * (k2 + r2 * k3))) / (1 + r2 * (k4 + r2 * (k5 + r2 * k6)))
            gain += octic * r2**4
            u = x * gain + 2 * p1 * x * y + p2 * (r2 + 2 * x * x)
            v = y * gain + 2 * p2 * x * y + p1 * (r2 + 2 * y * y)
        pixels[i, 0], pixels[i, 1], depth[i] = fx * u + cx, fy * v + cy, z
    return pixels, depth


@njit(cache=True)
def _sample(image: np.ndarray, pixels: np.ndarray) -> np.ndarray:
    height, width, channels = image.shape
    values = np.full((len(pixels), channels), np.nan, np.float32)
    for i in range(len(pixels)):
        if np.isnan(pixels[i, 0] + pixels[i, 1]):
            continue
        x, y = min(max(pixels[i, 0] - 0.5, 0.0), width - 1.0), min(max(pixels[i, 1] - 0.5, 0.0), height - 1.0)
        left, top = int(x), int(y)
        right, bottom, s, t = min(left + 1, width - 1), min(top + 1, height - 1), x - left, y - top
        for c in range(channels):
            upper = image[top, left, c] * (1 - s) + image[top, right, c] * s
            lower = image[bottom, left, c] * (1 - s) + image[bottom, right, c] * s
            values[i, c] = upper * (1 - t) + lower * t
    return values
