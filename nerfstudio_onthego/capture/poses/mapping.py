"""From matches to cameras and points, by COLMAP's incremental mapper.

It runs twice. The matches that are certainly static give a model that moving things had no say in. All other matches
can then only add photos and points that fit that model.
"""

from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pycolmap
import torch

from nerfstudio_onthego.capture.poses.matching import MIN_MATCHES, Matches, both_ways
from nerfstudio_onthego.capture.poses.motion import Pixels
from nerfstudio_onthego.capture.poses.shots import Shot
from nerfstudio_onthego.core.cameras import Camera
from nerfstudio_onthego.core.colmap import to_lens
from nerfstudio_onthego.core.console import track
from nerfstudio_onthego.core.lens_fit import lattice

_MAX_ERROR = 4.0
_MIN_FIT = 0.5
"""The share of the points that a photo's matches lead to which its pose must explain."""
_PHOTOS_FOR_FULL_LENS = 15


@dataclass(frozen=True, kw_only=True, eq=False)
class Solution:
    cameras: dict[int, Camera]
    """By the photos' positions, at their upright sizes."""
    points: np.ndarray
    """[n, 3], each seen in three photos or more."""
    angle: float
    """The median, over the points, of how far apart in degrees they are seen from."""


def solve(shots: Sequence[Shot], pixels: Pixels, certain: Matches, likely: Matches, scratch: Path) -> Solution | None:
    """The largest model, or None if no two photos start one."""
    with _quiet():
        model = _grow(_database(scratch / "certain.db", shots, pixels, certain), None, len(shots))
        if model is None:
            return None
        database = _database(scratch / "likely.db", shots, pixels, likely)
        model = _triangulated(model, database)
        _drop_misfits(model, likely)
        if 2 < model.num_reg_images() < len(shots):
            model = _grow(database, model, len(shots) - model.num_reg_images()) or model
        _adjust(model)
        _drop_misfits(model, likely)
        return _solution(_with_full_lenses(model), shots)


@contextmanager
def _quiet() -> Iterator[None]:
    level, pycolmap.logging.minloglevel = pycolmap.logging.minloglevel, pycolmap.logging.FATAL.value
    try:
        yield
    finally:
        pycolmap.logging.minloglevel = level


def _database(path: Path, shots: Sequence[Shot], pixels: Pixels, matches: Matches) -> Path:
    """A photo's id is its position plus one. Its name is that position, so no file name reaches COLMAP."""
    lens_ids = {optics: number for number, optics in enumerate(dict.fromkeys(shot.optics for shot in shots), 1)}
    with pycolmap.Database.open(path) as database, pycolmap.DatabaseTransaction(database):
        for optics, number in lens_ids.items():
            lens = pycolmap.Camera.create_from_model_name(
                number, "SIMPLE_RADIAL", optics.focal_guess, *optics.solving_size
            )
            lens.has_prior_focal_length = optics.film_focal is not None
            database.write_camera(lens, use_camera_id=True)
        for index, (shot, points) in enumerate(zip(shots, pixels, strict=True)):
            image = pycolmap.Image(name=str(index), image_id=index + 1, camera_id=lens_ids[shot.optics])
            database.write_image(image, use_image_id=True)
            database.write_keypoints(index + 1, points.astype(np.float32))
        kind = pycolmap.TwoViewGeometryConfiguration.UNCALIBRATED
        for (a, b), rows in matches.items():
            geometry = pycolmap.TwoViewGeometry(config=kind, inlier_matches=rows.astype(np.uint32))
            database.write_two_view_geometry(a + 1, b + 1, geometry)
    return path


def _options() -> pycolmap.IncrementalPipelineOptions:
    """Far fewer and shorter adjustments than COLMAP's defaults make; a thorough one comes at the end."""
    options = pycolmap.IncrementalPipelineOptions(
        num_threads=torch.get_num_threads(),
        random_seed=0,
        extract_colors=False,
        min_num_matches=MIN_MATCHES,
        min_model_size=3,
        structure_less_registration_fallback=False,  # It trusts matches alone, which may be on a moving thing.
        ba_local_max_refinements=1,
        ba_local_max_num_iterations=8,
        ba_local_function_tolerance=1e-3,
        ba_global_frames_ratio=1.5,
        ba_global_points_ratio=1.5,
        ba_global_max_refinements=2,
        ba_global_max_num_iterations=20,
        ba_global_function_tolerance=1e-4,
    )
    options.mapper.abs_pose_max_error, options.mapper.abs_pose_min_num_inliers = 1.5 * _MAX_ERROR, 20
    return options


def _grow(database: Path, start: pycolmap.Reconstruction | None, photos: int) -> pycolmap.Reconstruction | None:
    options, folder = _options(), database.with_suffix("")
    folder.mkdir()
    if start:
        start.write(folder)
        options.multiple_models = False
    steps = track(range(photos), "Placing the rest" if start else "Placing photos")

    def advance() -> None:
        """This is also where Python gets to notice Ctrl-C."""
        next(steps, None)

    advance()
    models = pycolmap.incremental_mapping(
        database, folder, folder, options, folder if start else "", next_image_callback=advance
    )
    deque(steps, maxlen=0)
    return max(models.values(), key=pycolmap.Reconstruction.num_reg_images, default=None)


def _triangulated(model: pycolmap.Reconstruction, database: Path) -> pycolmap.Reconstruction:
    options = _options()
    options.ba_global_max_refinements, options.ba_global_max_num_iterations = 1, 3
    return pycolmap.triangulate_points(model, database, database.parent, database.parent, options=options)


def _drop_misfits(model: pycolmap.Reconstruction, matches: Matches) -> None:
    """A photo in the wrong place has matches to many points that it cannot see where it should."""
    has_point = {}
    for number in model.reg_image_ids():
        image = model.image(number)
        has_point[number - 1] = np.zeros(image.num_points2D(), bool)
        has_point[number - 1][image.get_observation_point2D_idxs()] = True
    should = {photo: own.copy() for photo, own in has_point.items()}
    for photo, own, partner, theirs in both_ways(matches):
        if photo in should and partner in should:
            should[photo][own] |= has_point[partner][theirs]
    for photo, own in has_point.items():
        image = model.image(photo + 1)
        if own.sum() < max(_MIN_FIT * should[photo].sum(), MIN_MATCHES) or _is_bogus(model.camera(image.camera_id)):
            model.deregister_frame(image.frame_id)


def _is_bogus(lens: pycolmap.Camera) -> bool:
    limits = pycolmap.IncrementalMapperOptions()
    return lens.has_bogus_params(limits.min_focal_length_ratio, limits.max_focal_length_ratio, limits.max_extra_param)


def _adjust(model: pycolmap.Reconstruction, *, centre: bool = False) -> None:
    """Under a loss that lets go of the stragglers on slowly moving things."""
    options = pycolmap.BundleAdjustmentOptions(print_summary=False, refine_principal_point=centre)
    options.ceres.loss_function_type, options.ceres.loss_function_scale = pycolmap.LossFunctionType.CAUCHY, 1.0
    solver = options.ceres.solver_options
    solver.num_threads, solver.max_num_iterations, solver.function_tolerance = torch.get_num_threads(), 20, 1e-4
    config = pycolmap.BundleAdjustmentConfig()
    config.fix_gauge(pycolmap.BundleAdjustmentGauge.TWO_CAMS_FROM_WORLD)
    for number in model.reg_image_ids():
        config.add_image(number)
    if model.num_points3D():
        pycolmap.create_default_bundle_adjuster(options, config, model).solve()
        pycolmap.ObservationManager(model).filter_all_points3D(_MAX_ERROR, 1.0)


def _with_full_lenses(model: pycolmap.Reconstruction) -> pycolmap.Reconstruction:
    """With a second radial term and a free principal point, if there are photos enough to pin them down."""
    if model.num_reg_images() < _PHOTOS_FOR_FULL_LENS * model.num_cameras():
        return model
    fuller = deepcopy(model)
    for lens in fuller.cameras.values():
        lens.model, lens.params = pycolmap.CameraModelId.RADIAL, [*lens.params, 0.0]
    _adjust(fuller, centre=True)
    return fuller if all(map(_is_plausible, fuller.cameras.values())) else model


def _is_plausible(lens: pycolmap.Camera) -> bool:
    """Its axis is near the middle, and it does not fold back before the corners, where keypoints are few."""
    if _is_bogus(lens):
        return False
    size, pixels = np.array([lens.width, lens.height]), lattice(lens.width, lens.height)
    ours = to_lens(lens)
    centred = abs((ours.cx, ours.cy) - size / 2).max() < 0.04 * size.max()
    return bool(centred and abs(ours.project(ours.unproject(pixels)) - pixels).max() < 0.5)


def _solution(model: pycolmap.Reconstruction, shots: Sequence[Shot]) -> Solution:
    cameras = {}
    for number in sorted(model.reg_image_ids()):
        image = model.image(number)
        pose = np.vstack([image.cam_from_world().inverse().matrix(), (0, 0, 0, 1)])
        cameras[number - 1] = Camera(to_lens(image.camera).resized(*shots[number - 1].optics.size), pose)
    points = [point for _, point in sorted(model.points3D.items()) if point.track.length() >= 3]
    angles = []
    for point in points[:: len(points) // 1000 + 1]:
        rays = np.array([cameras[seen.image_id - 1].centre - point.xyz for seen in point.track.elements])
        rays /= np.linalg.norm(rays, axis=1, keepdims=True)
        angles.append(np.degrees(np.arccos((rays @ rays.T).min().clip(-1, 1))))
    positions = np.array([point.xyz for point in points]).reshape(-1, 3)
    return Solution(cameras=cameras, points=positions, angle=float(np.median(angles)) if angles else 0.0)
