"""Correcting a model's depth by stereo between its own renders.

A model is trained to look right, and can do so with depth that is well off: splats often are. Its renders at the
training poses are the photos without their distractors, and so still hold the true parallax.
"""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial

import cv2
import numpy as np

from nerfstudio_onthego.core.console import track
from nerfstudio_onthego.mesh.records import Render

_PARTNERS = 4
_BEST_ANGLE = np.radians(14)
_SWEEPS = ((0.018, 8), (0.012, 5), (0.006, 2))
"""For each round: the step in log depth, and how many are tried on either side."""
_POOL = 1 / 30
"""The side of the window over which matches are pooled, as a share of the picture's."""
_CONTRAST = 8.0
"""The step in grey levels at which pooling stops."""
_FLAT = 4.0
"""The variance of grey levels below which there is no texture to match."""
_LOYALTY = 0.3
"""The cost of a unit of log depth away from the last estimate. It decides where there is no texture."""
_AGREEMENT = 0.015
"""The share by which two renders' depths of one surface may differ."""

_near = partial(cv2.blur, ksize=(3, 3))


def refine(renders: Sequence[Render]) -> tuple[list[Render], list[np.ndarray]]:
    """The renders with better depth, and for each of their pixels how many other renders bear it out."""
    partners = [_partners(render, renders) for render in renders]
    current = list(renders)
    with ThreadPoolExecutor(cv2.getNumberOfCPUs()) as pool:

        def each(work: Callable[[Render, list[Render]], np.ndarray], given: list[Render]) -> list[np.ndarray]:
            return list(pool.map(work, given, ([given[index] for index in own] for own in partners)))

        for step, count in track(_SWEEPS, "Matching views"):
            depths = each(partial(_sweep, offsets=step * np.arange(-count, count + 1, dtype=np.float32)), current)
            swept = [replace(render, depth=depth) for render, depth in zip(renders, depths, strict=True)]
            supports = each(_support, swept)
            current = list(pool.map(_corrected, current, depths, supports))
        return current, each(_support, current)


def _partners(render: Render, renders: Sequence[Render]) -> list[int]:
    """The renders that see most of this one's surface, from a useful angle."""
    points = render.points(every=16)

    def towards(other: Render) -> np.ndarray:
        return (other.camera.centre - points) / np.linalg.norm(other.camera.centre - points, axis=1, keepdims=True)

    def worth(other: Render) -> float:
        angles = np.arccos((towards(render) * towards(other)).sum(1).clip(-1, 1)) / _BEST_ANGLE
        return 0 if other is render else (angles**2 * np.exp(-2 * angles))[other.locate(points)[0]].sum()

    worths = np.array([worth(other) for other in renders])
    return [index for index in np.argsort(-worths)[:_PARTNERS] if worths[index] > 0]


def _transfer(render: Render, other: Render) -> tuple[np.ndarray, np.ndarray]:
    """A pixel at disparity d is at `rays + d * shift` in the other's homogeneous pixels, centred on whole numbers."""
    theirs, ours = (view.camera.lens.matrix - np.eye(3, k=2) / 2 - np.diag([0, 0.5], k=1) for view in (other, render))
    projection = theirs @ other.camera.from_world[:3] @ render.camera.to_world
    columns = (projection[:, :3] @ np.linalg.inv(ours)).T.astype(np.float32)[..., None, None]
    y, x = np.indices(render.depth.shape, np.float32, sparse=True)
    return columns[0] * x + (columns[1] * y + columns[2]), projection[:, 3, None, None].astype(np.float32)


def _look_up(picture: np.ndarray, homogeneous: np.ndarray, border: int = cv2.BORDER_CONSTANT) -> np.ndarray:
    x, y = homogeneous[:2] / np.maximum(homogeneous[2], 1e-9)
    return cv2.remap(picture, x, y, cv2.INTER_LINEAR, borderMode=border)


def _grey(render: Render) -> np.ndarray:
    return cv2.cvtColor(render.rgb.astype(np.float32), cv2.COLOR_RGB2GRAY) - 128


def _pooling(guide: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    """He et al.'s guided filter: it averages up to the guide's edges, so that near things do not spread."""
    blur = partial(cv2.blur, ksize=(max(int(_POOL * guide.size**0.5), 2) | 1,) * 2)
    mean = blur(guide)
    spread = blur(guide * guide) - mean * mean + _CONTRAST**2

    def pool(values: np.ndarray) -> np.ndarray:
        level = blur(values)
        slope = (blur(values * guide) - level * mean) / spread
        return blur(slope) * guide + blur(level - slope * mean)

    return pool


def _sweep(render: Render, partners: Sequence[Render], offsets: np.ndarray) -> np.ndarray:
    """The best of the depth map's scaled copies at each pixel. Windows follow its slant, which plane sweeps miss."""
    disparity, grey = cv2.medianBlur(1 / render.depth, 5), _grey(render)
    mean, pool = _near(grey), _pooling(grey)
    variance = _near(grey * grey) - mean * mean + _FLAT
    views = [(_grey(other), *_transfer(render, other)) for other in partners]
    covered = [_look_up(np.ones_like(picture), rays + disparity * shift) for picture, rays, shift in views]
    costs = np.empty((len(offsets), *grey.shape), np.float32)
    for cost, offset in zip(costs, offsets, strict=True):
        best, second, tried = np.zeros_like(grey), np.zeros_like(grey), disparity * np.exp(-offset)
        for (picture, rays, shift), inside in zip(views, covered, strict=True):
            seen = _look_up(picture, rays + tried * shift, cv2.BORDER_REPLICATE)
            its_mean = _near(seen)
            its_variance = _near(seen * seen) - its_mean * its_mean + _FLAT
            match = inside * (_near(seen * grey) - its_mean * mean) / np.sqrt(variance * its_variance)
            # Only the two best count, because the point may be hidden from the others.
            best, second = np.maximum(best, match), np.maximum(second, np.minimum(best, match))
        cost[:] = _LOYALTY * abs(offset) - pool(best + second) / 2
    index = costs[1:-1].argmin(0)[None] + 1
    before, at, after = (np.take_along_axis(costs, index + shift, 0)[0] for shift in (-1, 0, 1))
    between = ((before - after) / (2 * np.maximum(before + after - 2 * at, 1e-6))).clip(-1, 1)
    with np.errstate(divide="ignore"):
        return np.exp(offsets[index[0]] + between * (offsets[1] - offsets[0])) / disparity


def _support(render: Render, partners: Sequence[Render]) -> np.ndarray:
    found, disparity = np.zeros(render.depth.shape, np.uint8), 1 / render.depth
    for other in partners:
        rays, shift = _transfer(render, other)
        there = rays + disparity * shift
        found += np.abs(_look_up(1 / other.depth, there) * there[2] - disparity) <= _AGREEMENT * disparity
    return found


def _corrected(render: Render, depth: np.ndarray, support: np.ndarray) -> Render:
    """Matched depth where others bear it out. Elsewhere the model's own, moved as the depth round it was."""
    sound = (_near(np.minimum(support, 2, dtype=np.float32)) > 0.95) & np.isfinite(depth) & np.isfinite(render.depth)
    factor = np.divide(depth, render.depth, out=np.ones_like(depth), where=sound)
    return replace(render, depth=render.depth * np.where(sound, factor, _spread(factor, sound.astype(np.float32))))


def _spread(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Fill gaps smoothly, from ever coarser averages of what is known."""
    if min(values.shape) < 4:
        return np.ones_like(values)
    coarse_weights = cv2.pyrDown(weights)
    coarse = _spread(cv2.pyrDown(values * weights) / (coarse_weights + 1e-9), coarse_weights)
    share = np.minimum(4 * weights, 1)
    return share * values + (1 - share) * cv2.pyrUp(coarse, dstsize=values.shape[::-1])
