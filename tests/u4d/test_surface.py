"""Carving, fusion and carrying, on a ball, whose shape has a closed form."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.spatial.transform import Rotation
from trimesh import Trimesh
from trimesh.creation import icosphere

from u4d_method.demo.scene import ring_of_cameras
from u4d_method.export.files import enlarge
from u4d_method.joint.answer import Answer
from u4d_method.priors.body import Actor
from u4d_method.rig.pictures import grow
from u4d_method.surface.fusion import Cloud, agree, merge_depths
from u4d_method.surface.poisson import reconstruct
from u4d_method.surface.stage import carry, misfit, openness
from u4d_method.surface.volume import Silhouette, carve
from u4d_method.tracks.deformation import across

CENTRE, RADIUS = np.array([0.1, 0, 1]), 0.3
SPHERE = np.asarray(icosphere(4).vertices)


def ball(places):
    return Actor(
        id=1, category="ball", joints=np.array(places)[:, None], confidence=np.ones((len(places), 1)), size=0.6
    )


def view_of_ball(camera):
    directions, towards = camera.directions(camera.lens.pixel_centres()), CENTRE - camera.centre
    a, b = (directions**2).sum(-1), directions @ towards
    room = b**2 - a * (towards @ towards - RADIUS**2)
    depth = (b - np.sqrt(room.clip(min=0))) / a * (room > 0)
    return Answer(np.uint8(room > 0), depth.astype(np.float32), np.zeros((*depth.shape, 2)))


def errors(mesh):
    return np.linalg.norm(mesh.vertices - CENTRE, axis=1) - RADIUS


def silhouettes(cameras):
    return [Silhouette(c, seen := view_of_ball(c).labels > 0, np.zeros_like(seen)) for c in cameras]


def test_silhouettes_carve_a_closed_ball_and_a_hidden_part_is_spared(ring):
    views = silhouettes(ring)
    views[0].hidden[:, 140:] = True
    views[0].seen[:, 140:] = False
    mesh = carve(ball([CENTRE + 0.03]), 0, views).surface()
    assert np.abs(errors(mesh)).mean() < 0.012 and errors(mesh).min() > -0.02
    assert Trimesh(mesh.vertices, mesh.faces, process=False).is_volume


def test_one_wrong_mask_among_many_is_overruled():
    views = silhouettes(ring_of_cameras(12, 140, 120))
    views[0].seen[:, 70:] = False
    assert errors(carve(ball([CENTRE]), 0, views).surface()).min() > -0.04


def test_a_rod_stays_thin(ring):
    views, axis = [], CENTRE + np.outer(np.linspace(-0.27, 0.27, 99), (0, 0, 1))
    for camera in ring:
        seen = np.zeros((240, 280), bool)
        seen[*camera.project(axis)[0][:, ::-1].astype(int).T] = True
        views.append(Silhouette(camera, grow(seen, 3), np.zeros_like(seen)))
    extent = np.ptp(carve(ball([CENTRE]), 0, views).surface().vertices, axis=0)
    assert extent[:2].max() < 0.12 and extent[2] > 0.5


def test_depth_maps_take_off_what_silhouettes_leave(ring):
    hull = carve(ball([CENTRE]), 0, silhouettes(ring), slack=0.02)
    views = [(SimpleNamespace(now=SimpleNamespace(camera=camera)), view_of_ball(camera)) for camera in ring]
    assert np.median(errors(merge_depths(hull, 0, views).surface())) < 0.5 * np.median(errors(hull.surface()))


def test_views_outvote_a_wrong_one(ring):
    origins, wanted = np.array([camera.centre for camera in ring])[:, None], CENTRE[None]
    directions = wanted - origins
    directions[0] += 0.1
    found = agree(origins, np.array([across(d) for d in directions]), np.ones((len(ring), 1)), wanted + 0.01)
    assert_allclose(found, wanted, atol=1e-3)


def test_poisson_closes_a_hole():
    normals = SPHERE[SPHERE[:, 2] > -0.93]
    mesh = reconstruct(Cloud(CENTRE + RADIUS * normals, normals, normals, normals), depth=5)
    solid = Trimesh(mesh.vertices, mesh.faces, process=False)
    assert solid.is_volume and solid.volume == pytest.approx(4 / 3 * np.pi * RADIUS**3, rel=0.03)


@pytest.mark.parametrize("seed", [0, 4], ids=["forwards", "backwards"])
def test_vertices_follow_a_spin_that_the_shape_does_not_show(seed):
    spin, places = Rotation.from_rotvec([0, 0.15, 0]), [CENTRE + 0.08 * frame for frame in range(5)]

    def cloud(frame):
        normals = SPHERE
        return Cloud(
            places[frame] + RADIUS * normals, normals, normals, 0.08 + RADIUS * (spin.apply(normals) - normals)
        )

    meshes = dict(carry(ball(places), range(5), [0, 4], seed, cloud))
    assert sorted(meshes) == list(range(5)) and all(mesh.faces is meshes[0].faces for mesh in meshes.values())
    assert_allclose(meshes[4].vertices, places[4] + (spin**4).apply(meshes[0].vertices - places[0]), atol=0.01)


def test_a_key_frame_that_the_mesh_cannot_fit_brings_its_own_faces():
    def cloud(frame):
        normals = SPHERE if frame < 2 else np.tile(SPHERE[:642], (2, 1))
        apart = 0 if frame < 2 else np.repeat([[0.5, 0, 0], [-0.5, 0, 0]], 642, axis=0)
        return Cloud(CENTRE + 0.25 * normals + apart, normals, normals, 0 * normals)

    meshes = dict(carry(ball([CENTRE] * 4), range(4), [0, 2], 0, cloud))
    assert meshes[0].faces is meshes[1].faces is not meshes[2].faces is meshes[3].faces
    assert misfit(meshes[2].vertices, cloud(2).points) < 0.1


def test_a_frame_with_a_hand_on_the_hip_is_less_open(scene):
    joints, cloud = scene.actors[0].joints[[0, 0]], Cloud(SPHERE, SPHERE, SPHERE, SPHERE)
    joints[1, 9] = joints[1, 11]
    person = replace(scene.actors[0], joints=joints)
    assert openness(person, 1, cloud) < openness(person, 0, cloud)


def test_enlarging_scales_flow_and_keeps_instances_apart():
    small = Answer.empty((8, 8))
    small.labels[2:6, 2:4], small.labels[2:6, 4:6] = 7, 9
    small.depth[:], small.flow[:] = small.labels, small.labels[..., None]
    large = enlarge(small, (16, 16))
    assert abs((large.labels == 7).sum() - 32) <= 2
    assert (large.depth == large.labels).all() and (large.flow == 2 * large.labels[..., None]).all()
