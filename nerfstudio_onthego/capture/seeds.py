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

from nerfstudio_onthego.capture.keypoints import Keypoints, detect, match
from nerfstudio_onthego.capture.views import View
from nerfstudio_onthego.core.cache import cache_key, cached
from nerfstudio_onthego.core.cameras import Camera
from nerfstudio_onthego.core.console import track
from nerfstudio_onthego.core.errors import InputError
from nerfstudio_onthego.core.images import fitted_size, resize_mask

_VERSION = 2
_KEYPOINTS = 1500
_PARTNERS = 6
_SIDE = 800
"""Larger views are searched for keypoints at this size, which the tolerance in pixels refers to."""
_TOLERANCE = 1.5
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
        keypoints = list(track(pool.map(_keypoints, views), "Triangulating", total=len(views)))
    cameras, pixels = [view.camera for view in views], [found.pixels for found in keypoints]
    starts = np.cumsum([0, *map(len, pixels)])
    links = [np.empty((0, 2), int)]
    for a, b in _pairs(cameras):
        matches = match(keypoints[a], keypoints[b])  # The epipolar test stands in for a ratio test.
        distances = _epipolar_distances(cameras[a], cameras[b], pixels[a][matches[:, 0]], pixels[b][matches[:, 1]])
        links.append(matches[distances < _TOLERANCE * _coarseness(cameras[b])] + starts[[a, b]])
    graph = coo_array((np.ones(sum(map(len, links))), tuple(np.concatenate(links).T)), shape=(starts[-1],) * 2)
    labels = connected_components(graph, directed=False)[1]
    tracks = np.split(labels.argsort(kind="stable"), np.bincount(labels).cumsum()[:-1])
    owners = np.repeat(np.arange(len(views)), np.diff(starts))
    return _intersect([members for members in tracks if len(members) > 1], np.concatenate(pixels), owners, cameras)


def _coarseness(camera: Camera) -> float:
    return max(1, camera.lens.width / _SIDE, camera.lens.height / _SIDE)


def _keypoints(view: View) -> Keypoints:
    full_size = view.camera.lens.width, view.camera.lens.height
    size = fitted_size(full_size, _SIDE)
    rgb = cv2.resize(view.rgb, size, interpolation=cv2.INTER_AREA)
    return detect(rgb, resize_mask(view.valid, size), _KEYPOINTS, size=full_size)


def _pairs(cameras: Sequence[Camera]) -> list[tuple[int, int]]:
    """Each view with those that stand and look most alike, so the work grows with the views and not their square."""
    centres = np.array([camera.centre for camera in cameras])
    spread = np.linalg.norm(centres.std(0))
    poses = np.c_[centres, [spread * camera.to_world[:3, 2] for camera in cameras]]
    nearest = KDTree(poses).query(poses, range(1, min(_PARTNERS + 1, len(cameras)) + 1))[1]
    return sorted({(min(a, b), max(a, b)) for a, row in enumerate(nearest.tolist()) for b in row if a != b})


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
