"""Seed points and first Gaussians, judged against the generated scene's true surfaces."""

from dataclasses import replace

import numpy as np
import plyfile
import pytest
import torch

from nerfstudio_onthego.capture import seeds
from nerfstudio_onthego.capture.views import View
from nerfstudio_onthego.core.cameras import Lens
from nerfstudio_onthego.core.errors import InputError
from nerfstudio_onthego.demo.capture import orbit_camera
from nerfstudio_onthego.demo.scene import cast, courtyard, shade
from nerfstudio_onthego.splats.gaussians import DC
from nerfstudio_onthego.splats.rasteriser import rasterise
from nerfstudio_onthego.splats.start import initial_gaussians, mean_colour

LENS = Lens(width=160, height=120, fx=160, fy=160, cx=80, cy=60)


@pytest.fixture(scope="module")
def views():
    def view(camera):
        colours = shade(courtyard(), camera.centre, camera.directions(LENS.pixel_centres()).reshape(-1, 3))
        return View(
            camera=camera, rgb=(255 * colours).astype(np.uint8).reshape(120, 160, 3), valid=np.ones((120, 160), bool)
        )

    return [view(orbit_camera(LENS, index / 40)) for index in range(10)]


@pytest.fixture(scope="module")
def points(views):
    return seeds.triangulate(views)


def depth_errors(points, views):
    """Relative, in the view that agrees best."""
    centres = [view.camera.centre for view in views]
    return np.min([abs(cast(courtyard(), centre, points - centre)[0] - 1) for centre in centres], axis=0)


def test_triangulated_points_lie_on_the_surfaces(views, points):
    assert len(points) > 100
    assert np.quantile(depth_errors(points, views), 0.8) < 0.03


def test_ignored_pixels_give_no_points(views):
    assert seeds.triangulate([replace(view, valid=~view.valid) for view in views]).shape == (0, 3)


def test_cameras_in_one_spot_give_no_points(views):
    assert seeds.triangulate([views[0]] * 9).shape == (0, 3)


def test_the_cache_covers_pixels_and_poses(views, tmp_path, monkeypatch):
    calls = []
    monkeypatch.setattr(seeds, "triangulate", lambda views: calls.append(1) or np.full((1, 3), len(calls)))
    changes = {}, {}, {"rgb": views[1].rgb}, {"camera": views[1].camera}, {"valid": ~views[0].valid}
    found = [seeds.triangulate_cached([replace(views[0], **change), *views[1:]], tmp_path) for change in changes]
    assert [points[0, 0] for points in found] == [1, 1, 2, 3, 4]


@pytest.mark.parametrize("options", [{"text": True}, {"byte_order": "<"}, {"byte_order": ">"}])
@pytest.mark.parametrize("kind", ["f4", "f8"])
def test_point_clouds_as_tools_write_them(tmp_path, options, kind):
    rows = np.array(
        [(9, 1, 2, 3), (9, np.nan, 0, 0), (9, 4, 5, 6.5)], [("red", "u1"), *((axis, kind) for axis in "xyz")]
    )
    plyfile.PlyData([plyfile.PlyElement.describe(rows, "vertex")], **options).write(tmp_path / "cloud.ply")
    assert seeds.read_point_cloud(tmp_path / "cloud.ply").tolist() == [[1, 2, 3], [4, 5, 6.5]]


HEADER = (
    b"ply\nformat binary_little_endian 1.0\nelement vertex 5\nproperty float x\nproperty float y\nproperty float z\n"
)


@pytest.mark.parametrize("content", [None, b"", b"\xff\xd8 a photo", HEADER, HEADER + b"end_header\n" + bytes(17)])
def test_a_broken_point_cloud_is_named(tmp_path, content):
    if content is not None:
        (tmp_path / "cloud.ply").write_bytes(content)
    with pytest.raises(InputError, match=r"cloud\.ply cannot be read"):
        seeds.read_point_cloud(tmp_path / "cloud.ply")


@pytest.mark.parametrize("seeded_share", [0, 1])
def test_the_start_covers_every_view(views, points, seeded_share):
    gaussians = initial_gaussians(points[: seeded_share * len(points)], views, limit=5000, degree=2)
    assert len(gaussians.means) <= 5000
    for view in views:
        assert (rasterise(gaussians, view.camera, torch.zeros(3)).accumulation > 0.3).float().mean() > 0.95


def test_a_distractor_in_a_few_views_lends_no_colour(views, points):
    covered = [replace(view, rgb=np.full_like(view.rgb, (255, 0, 255))) for view in views[4:6]]
    gaussians = initial_gaussians(points, [*views[:4], *covered, *views[6:]], limit=5000, degree=0)
    assert (0.5 + DC * gaussians.features_dc[:, 1] < 0.01).float().mean() < 0.03


def test_the_mean_colour_leaves_out_ignored_pixels(views):
    valid = views[0].rgb[..., 0] > 100
    np.testing.assert_allclose(mean_colour([replace(views[0], valid=valid)]), views[0].rgb[valid].mean(0) / 255, 1e-6)
