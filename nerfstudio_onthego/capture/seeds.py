"""Points on the scene's surfaces to start from: the capture's own, or triangulated from the training views."""

import zlib  # noqa: F401  (Loaded after pycolmap, zlib aborts the process.)
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import cv2
import numpy as np
import torch
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

from nerfstudio_onthego.capture.views import View
from nerfstudio_onthego.core.cache import cache_key, cached
from nerfstudio_onthego.core.cameras import Camera
from nerfstudio_onthego.core.console import track
from nerfstudio_onthego.core.errors import InputError

_VERSION = 1
_KEYPOINTS = 1500
_PARTNERS = 6
_SIDE = 800
"""Larger views are searched for keypoints at this size, which the tolerance in pixels refers to."""
_TOLERANCE = 1.5
_MIN_SIMILARITY = 0.85
_MIN_ANGLE = np.radians(2)


def read_point_cloud(path: Path) -> np.ndarray:
    """The finite vertices [n, 3] of a PLY file."""
    from trimesh.exchange.ply import load_ply

    try:
        with path.open("rb") as stream:
            points = np.asarray(load_ply(stream, skip_materials=True).get("vertices", []), float).reshape(-1, 3)
    except (OSError, ValueError, LookupError, TypeError) as error:
        raise InputError(
            f"{path} cannot be read as a PLY point cloud ({error}). Export it again, or remove ply_file_path."
        ) from error
    return points[np.isfinite(points).all(1)]


def triangulate_cached(views: Sequence[View], cache_dir: Path) -> np.ndarray:
    key = cache_key(_VERSION, [(view.rgb, view.valid, view.camera.to_world, view.camera.lens.matrix) for view in views])
    return np.load(cached(cache_dir / "seeds" / f"{key}.npy", lambda path: np.save(path, triangulate(views))))


def triangulate(views: Sequence[View]) -> np.ndarray:
    """Points [n, 3] where SIFT keypoints of neighbouring views agree with the known poses. There may be none."""
    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        pixels, descriptors = zip(*track(pool.map(_keypoints, views), "Seed points", total=len(views)), strict=True)
    cameras = [view.camera for view in views]
    starts = np.cumsum([0, *map(len, pixels)])
    links = [np.empty((0, 2), int)]
    for a, b in _pairs(cameras):
        matches = _mutual_best(descriptors[a], descriptors[b])
        distances = _epipolar_distances(cameras[a], cameras[b], pixels[a][matches[:, 0]], pixels[b][matches[:, 1]])
        links.append(matches[distances < _TOLERANCE * _coarseness(cameras[b])] + starts[[a, b]])
    graph = coo_array((np.ones(sum(map(len, links))), tuple(np.concatenate(links).T)), shape=(starts[-1],) * 2)
    labels = connected_components(graph, directed=False)[1]
    tracks = np.split(labels.argsort(kind="stable"), np.bincount(labels).cumsum()[:-1])
    owners = np.repeat(np.arange(len(views)), np.diff(starts))
    return _intersect([members for members in tracks if len(members) > 1], np.concatenate(pixels), owners, cameras)


def _coarseness(camera: Camera) -> float:
    return max(1, camera.lens.width / _SIDE, camera.lens.height / _SIDE)


def _keypoints(view: View) -> tuple[np.ndarray, torch.Tensor]:
    """Pixels [n, 2] and unit RootSIFT descriptors [n, 128]."""
    full_size = np.array(view.valid.shape[::-1])
    size = np.ceil(full_size / _coarseness(view.camera)).astype(int)
    grey = cv2.resize(cv2.cvtColor(view.rgb, cv2.COLOR_RGB2GRAY), size.tolist(), interpolation=cv2.INTER_AREA)
    valid = cv2.resize(view.valid.astype(np.uint8), size.tolist(), interpolation=cv2.INTER_NEAREST)
    sift = cv2.SIFT.create(_KEYPOINTS, contrastThreshold=0.01, enable_precise_upscale=True)
    keypoints, descriptors = sift.detectAndCompute(grey, valid)
    if not keypoints:
        return np.empty((0, 2)), torch.empty(0, 128)
    pixels = (np.array([keypoint.pt for keypoint in keypoints]) + 0.5) * full_size / size
    return pixels, torch.nn.functional.normalize(torch.from_numpy(descriptors), p=1).sqrt()


def _pairs(cameras: Sequence[Camera]) -> list[tuple[int, int]]:
    """Each view with those that stand and look most alike, so the work grows with the views and not their square."""
    centres = np.array([camera.centre for camera in cameras])
    spread = np.linalg.norm(centres.std(0))
    poses = np.c_[centres, [spread * camera.to_world[:3, 2] for camera in cameras]]
    nearest = KDTree(poses).query(poses, range(1, min(_PARTNERS + 1, len(cameras)) + 1))[1]
    return sorted({(min(a, b), max(a, b)) for a, row in enumerate(nearest.tolist()) for b in row if a != b})


def _mutual_best(a: torch.Tensor, b: torch.Tensor) -> np.ndarray:
    """Rows [n, 2] of `a` and `b` that are each other's best match. The epipolar test stands in for a ratio test."""
    if not len(a) or not len(b):
        return np.empty((0, 2), int)
    similarity = (a @ b.T).numpy()
    rows, columns = np.arange(len(a)), similarity.argmax(1)
    best = similarity[rows, columns]
    return np.c_[rows, columns][(best >= similarity.max(0)[columns]) & (best > _MIN_SIMILARITY)]


def _epipolar_distances(a: Camera, b: Camera, in_a: np.ndarray, in_b: np.ndarray) -> np.ndarray:
    """In pixels of `b`; NaN for cameras in one spot."""
    lines = np.cross(a.directions(in_a), b.centre - a.centre) @ b.to_world[:3, :3]
    with np.errstate(invalid="ignore"):
        return b.lens.fx * abs((lines * b.lens.unproject(in_b)).sum(1)) / np.linalg.norm(lines[:, :2], axis=1)


def _intersect(
    tracks: Sequence[np.ndarray], pixels: np.ndarray, owners: np.ndarray, cameras: Sequence[Camera]
) -> np.ndarray:
    """A point for each track, a list of keypoints, whose rays meet at a clear angle."""
    import pycolmap

    poses = [pycolmap.Rigid3d(camera.from_world[:3]) for camera in cameras]
    lenses = [
        pycolmap.Camera(
            model="PINHOLE", width=lens.width, height=lens.height, params=[lens.fx, lens.fy, lens.cx, lens.cy]
        )
        for lens in (camera.lens for camera in cameras)
    ]
    options = pycolmap.EstimateTriangulationOptions(
        min_tri_angle=_MIN_ANGLE, residual_type=pycolmap.TriangulationResidualType.REPROJECTION_ERROR
    )
    options.ransac.max_error = _TOLERANCE * max(map(_coarseness, cameras))
    options.ransac.random_seed = 0
    points = []
    for members in tracks:
        seen_by = owners[members]
        estimate = pycolmap.estimate_triangulation(
            pixels[members], [poses[view] for view in seen_by], [lenses[view] for view in seen_by], options
        )
        if estimate is not None and np.sum(estimate["inliers"]) >= 3:
            points.append(estimate["xyz"])
    return np.array(points).reshape(-1, 3)
