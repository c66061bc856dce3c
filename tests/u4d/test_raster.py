"""The rasteriser against ray casting."""

from dataclasses import replace

import numpy as np
import pytest
import trimesh
from hypothesis import given
from hypothesis import strategies as st

from nerfstudio_onthego.core.cameras import Camera, Lens
from u4d_method.surface.mesh import Mesh, RayCaster
from u4d_method.surface.raster import merge, rasterise

LENS = Lens(width=48, height=36, fx=40, fy=42, cx=25.3, cy=17.1)


def depths(camera, mesh):
    """Rasterised, and cast."""
    hits = rasterise(camera, mesh)
    cast = RayCaster([mesh]).cast(camera.centre, camera.directions(camera.lens.pixel_centres()).reshape(-1, 3))
    return hits.picture(hits.blend(mesh.vertices)[:, 2], np.inf).ravel(), cast["t_hit"]


@given(st.integers(0, 10**6))
def test_crossing_triangles_of_any_size_and_slant(seed):
    vertices = np.random.default_rng(seed).uniform((-3, -3, 0.5), (3, 3, 6), (24, 3))
    drawn, cast = depths(Camera(LENS, np.eye(4)), Mesh(vertices, np.arange(24).reshape(-1, 3)))
    assert np.isfinite(cast).any()
    assert (~np.isclose(drawn, cast, rtol=1e-3)).sum() <= 1


@pytest.mark.parametrize(
    "bend", [{"distortion": (-0.3, 0.1, 0.01, 0)}, {"distortion": (0.1, 0, 0, 0), "fisheye": True}]
)
def test_lenses_bend_fine_meshes(bend):
    ball = trimesh.creation.icosphere(4)
    balls = merge([Mesh(ball.vertices + centre, ball.faces) for centre in ([1.2, 0.5, 3], [0, 0, 5])])
    drawn, cast = depths(Camera(replace(LENS, **bend), np.eye(4)), balls)
    assert np.isfinite(cast).sum() > 400
    assert (~np.isclose(drawn, cast, atol=0.005)).sum() <= 2


def test_edges_through_pixel_centres_leave_no_holes():
    lens = Lens(width=8, height=8, fx=1, fy=1, cx=0.5, cy=0.5)
    square = Mesh(np.array([[0, 0, 1], [7, 0, 1], [7, 7, 1], [0, 7, 1.0]]), np.array([[0, 1, 2], [0, 2, 3]]))
    assert len(rasterise(Camera(lens, np.eye(4)), square).pixels) == 64


def test_nothing_is_drawn_of_what_is_behind_flat_or_far_outside():
    vertices = [[-1, -1, -2], [1, -1, -2], [0, 1, -2], [0, 0, 1], [1e9, 0, 1], [1e9, 1e9, 1], [2e9, 0, 1]]
    for mesh in (Mesh(np.array(vertices), np.array([[0, 1, 2], [3, 3, 3], [4, 5, 6]])), merge([])):
        assert not len(rasterise(Camera(LENS, np.eye(4)), mesh).pixels)
