"""Meshing from the demo scene's true depth, where every error is the mesher's own."""

import numpy as np
import plyfile
import pytest

from nerfstudio_onthego.core.cameras import Camera, Lens
from nerfstudio_onthego.demo.capture import orbit_camera
from nerfstudio_onthego.demo.scene import Ellipsoid, cast
from nerfstudio_onthego.mesh.records import Mesh, Render
from nerfstudio_onthego.mesh.surface import build_mesh

LENS = Lens(width=96, height=72, fx=110, fy=110, cx=48, cy=36)
VOXEL = 1.5 / 110
BALL = Ellipsoid((0, 0, 0.17), (0.2, 0.2, 0.2), None)


def look(shapes, share):
    """Red grows with height."""
    pose = orbit_camera(LENS, share).to_world
    pose[:3, 3] /= 4
    camera = Camera(LENS, pose)
    directions = camera.directions(LENS.pixel_centres())
    depth = cast(shapes, camera.centre, directions.reshape(-1, 3))[0].reshape(72, 96).astype(np.float32)
    heights = np.nan_to_num(camera.centre[2] + directions[..., 2] * depth, posinf=0, neginf=0)
    return Render(camera=camera, rgb=(heights[..., None] * (500, 0, 0) + 40).clip(0, 255).astype(np.uint8), depth=depth)


@pytest.mark.parametrize("floater", [False, True])
def test_a_ball_is_round_and_rightly_coloured_even_if_one_render_has_a_floater(floater):
    renders = [look([BALL], share) for share in np.linspace(0, 2, 16, endpoint=False)]
    if floater:
        renders[2] = look([BALL, Ellipsoid((0.3, -0.1, 0.3), (0.04,) * 3, None)], 0.25)
    mesh = build_mesh(renders)
    outwards = mesh.vertices - BALL.centre
    errors = np.abs(np.linalg.norm(outwards, axis=1) - 0.2)
    assert errors.mean() < 0.3 * VOXEL and errors.max() < 2.5 * VOXEL
    a, b, c = outwards[mesh.faces.T]
    normals = np.cross(b - a, c - a)
    assert ((normals * a).sum(1) > 0).mean() > 0.99
    assert 0.7 < np.linalg.norm(normals, axis=1).sum() / 2 / (4 * np.pi * 0.2**2) < 1.05
    assert np.abs(mesh.colours[:, 0] - (500 * mesh.vertices[:, 2] + 40)).mean() < 4


def test_what_no_camera_saw_stays_open():
    mesh = build_mesh([look([BALL], share) for share in np.linspace(0.25, 0.35, 5)])
    assert mesh.vertices[:, 0].min() > -0.07 and mesh.vertices[:, 0].max() > 0.19


def test_an_empty_scene_has_no_mesh():
    assert build_mesh([look([Ellipsoid((0, 0, 90), (1, 1, 1), None)], share) for share in (0, 0.1, 0.2)]) is None


@pytest.mark.parametrize("origin", [0, 5e6])
def test_the_ply_keeps_millimetres_also_in_map_coordinates(tmp_path, origin):
    vertices, colours = origin + np.random.default_rng(0).random((4, 3)), np.arange(12, dtype=np.uint8).reshape(4, 3)
    Mesh(vertices=vertices, faces=np.array([[0, 1, 2], [3, 2, 1]]), colours=colours).write_ply(tmp_path / "mesh.ply")
    read = plyfile.PlyData.read(tmp_path / "mesh.ply")
    np.testing.assert_allclose(read["vertex"].data.tolist(), np.hstack([vertices, colours]), rtol=0, atol=1e-6)
    assert np.stack(read["face"]["vertex_indices"]).tolist() == [[0, 1, 2], [3, 2, 1]]
