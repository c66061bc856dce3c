"""The Gaussians that training starts from: the seed points, and a lining for the gaps."""

from collections.abc import Sequence

import numpy as np
import torch
from scipy.spatial import KDTree

from nerfstudio_onthego.capture.views import View
from nerfstudio_onthego.splats.gaussians import DC, NEAR, Gaussians

_CELLS = 2000
"""A view starts with a Gaussian in each of about this many cells."""
_MAX_SEEDS, _MAX_LINED_VIEWS, _MAX_WITNESSES = 200_000, 200, 48
_OPACITY = 0.3


def initial_gaussians(seeds: np.ndarray, views: Sequence[View], *, limit: int, degree: int) -> Gaussians:
    """At most `limit` round Gaussians from seed points [n, 3], of which there may be none, in the scene's frame."""
    random = np.random.default_rng(0)
    shuffled = [views[index] for index in random.permutation(len(views))]
    points = seeds = random.permutation(seeds)[: min(limit, _MAX_SEEDS)]
    for view in shuffled[:_MAX_LINED_VIEWS]:
        points = np.concatenate([points, _lining(view, seeds, points, random)])
    points = random.permutation(points)[:limit]
    spacing = KDTree(points).query(points, [2, 3, 4])[0].mean(1)
    distances = KDTree([view.camera.centre for view in views]).query(points)[0]
    sigmas = np.clip(0.7 * spacing, 0.001 * distances, 0.04 * distances).clip(min=1e-6)
    count = len(points)
    return Gaussians(
        means=torch.tensor(points).float(),
        scales=torch.tensor(sigmas).float().log()[:, None].repeat(1, 3),
        quats=torch.tensor([1.0, 0, 0, 0]).repeat(count, 1),
        opacities=torch.full((count, 1), _OPACITY).logit(),
        features_dc=(_median_colours(points, shuffled[:_MAX_WITNESSES]) - 0.5) / DC,
        features_rest=torch.zeros(count, (degree + 1) ** 2 - 1, 3),
    )


def mean_colour(views: Sequence[View]) -> torch.Tensor:
    """[3]: the best guess for what no photo saw."""
    sums = np.sum([view.rgb.sum((0, 1), where=view.valid[..., None]) for view in views], axis=0)
    return torch.tensor(sums / (255 * sum(view.valid.sum() for view in views))).float()


def _in_view(points: np.ndarray, view: View) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The rows of the points that fall on valid pixels, those pixels [n, 2] and the points' depths."""
    with np.errstate(divide="ignore", invalid="ignore"):
        pixels, depths = view.camera.project(points)
    rows = np.flatnonzero((depths > NEAR) & ((pixels >= 0) & (pixels < view.valid.shape[::-1])).all(1))
    pixels = pixels[rows].astype(int)
    valid = view.valid[pixels[:, 1], pixels[:, 0]]
    return rows[valid], pixels[valid], depths[rows[valid]]


def _median_colours(points: np.ndarray, views: Sequence[View]) -> torch.Tensor:
    """[n, 3], over the views that have each point in frame, so that no distractor lends its colour."""
    colours = torch.full((len(points), len(views), 3), torch.nan)
    for column, view in enumerate(views):
        rows, pixels, _ = _in_view(points, view)
        colours[rows, column] = torch.from_numpy(view.rgb[pixels[:, 1], pixels[:, 0]]) / 255
    return colours.nanmedian(1).values.nan_to_num(0.5)


def _lining(view: View, seeds: np.ndarray, points: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Points for the cells of the view that have none, as deep as the seeds that appear nearest to them."""
    height, width = view.valid.shape
    side = max(1, round(np.sqrt(width * height / _CELLS)))
    empty = view.valid[::side, ::side].copy()
    taken = _in_view(points, view)[1] // side
    empty[taken[:, 1], taken[:, 0]] = False
    pixels = (np.argwhere(empty)[:, ::-1] + random.random((empty.sum(), 2))) * side
    _, seed_pixels, seed_depths = _in_view(seeds, view)
    if len(seed_depths) >= 5:
        depths = np.median(seed_depths[KDTree(seed_pixels).query(pixels, 5)[1]], axis=1)
    else:  # The frame puts the subject at the origin.
        depths = max(float(np.linalg.norm(view.camera.centre)), 0.5) * random.uniform(0.7, 1.6, len(pixels))
    return view.camera.centre + depths[:, None] * view.camera.directions(pixels)
