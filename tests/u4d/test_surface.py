"""Carving, fusion and carrying, on a ball, whose shape has a closed form."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.spatial.transform import Rotation
from trimesh import Trimesh
from trimesh.creation import icosphere

from u4d_method.demo.scene import ring_of_cameras
from u4d_method.export.files import enlarge
from u4d_method.finish.drawing import Drawing
from u4d_method.joint.answer import Answer
from u4d_method.priors.body import Actor
from u4d_method.rig.pictures import grow
from u4d_method.surface.fusion import Cloud, agree, merge_depths
from u4d_method.surface.mesh import Mesh, RayCaster
from u4d_method.surface.observation import Observation
from u4d_method.surface.outlines import Outline, find_contacts
from u4d_method.surface.poisson import reconstruct
from u4d_method.surface.raster import merge
from u4d_method.surface.rounding import rounded
from u4d_method.surface.stage import Stay, carry
from u4d_method.surface.volume import Silhouette, carve
from u4d_method.tracks.deformation import across

CENTRE, RADIUS = np.array([0.1, 0, 1]), 0.3
SPHERE = np.asarray(icosphere(4).vertices)


def ball(places):
    return Actor(
        id=1, category="ball", joints=np.array(places)[:, None], confidence=np.ones((len(places), 1)), size=0.6
    )


def view_of_ball(camera, centre=CENTRE, radius=RADIUS):
    directions, towards = camera.directions(camera.lens.pixel_centres()), centre - camera.centre
    a, b = (directions**2).sum(-1), directions @ towards
    room = b**2 - a * (towards @ towards - radius**2)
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
    views = [(camera, view_of_ball(camera)) for camera in ring]
    assert np.median(errors(merge_depths(hull, 1, views).surface())) < 0.5 * np.median(errors(hull.surface()))


def test_views_outvote_a_wrong_one(ring):
    origins, wanted = np.array([camera.centre for camera in ring])[:, None], CENTRE[None]
    directions = wanted - origins
    directions[0] += 0.1
    found = agree(origins, np.array([across(d) for d in directions]), np.ones((len(ring), 1)), wanted + 0.01)
    assert_allclose(found, wanted, atol=1e-3)


def test_poisson_closes_a_hole():
    normals = SPHERE[SPHERE[:, 2] > -0.93]
    mesh = reconstruct(Cloud(CENTRE + RADIUS * normals, normals, normals), depth=5)
    solid = Trimesh(mesh.vertices, mesh.faces, process=False)
    assert solid.is_volume and solid.volume == pytest.approx(4 / 3 * np.pi * RADIUS**3, rel=0.03)


def carried(actor, stay, cloud, outlines):
    def observe(frame):
        return Observation(cloud(frame), outlines(frame))

    halves = [carry(actor, stay, step, observe, lambda _, seen: reconstruct(seen.cloud, 5)) for step in (1, -1)]
    return dict(sorted([*halves[0], *halves[1]], key=lambda found: found[0]))


def outlines_of(cameras, centres, radius=RADIUS):
    masks = [np.any([view_of_ball(camera, centre, radius).labels for centre in centres], axis=0) for camera in cameras]
    return [
        Outline.of(Silhouette(c, seen, np.zeros_like(seen)), CENTRE) for c, seen in zip(cameras, masks, strict=True)
    ]


def test_outlines_are_planes_that_touch_the_ball(ring):
    for camera, outline in zip(ring, outlines_of(ring, [CENTRE]), strict=True):
        reach = outline.normals @ (camera.centre - CENTRE)
        assert outline.is_own.all() and reach.mean() == pytest.approx(RADIUS, abs=0.002) and reach.std() < 0.003


@pytest.mark.parametrize("growth", [-0.02, 0.02])
def test_contacts_measure_how_far_a_surface_is_off(ring, growth):
    vertices = CENTRE + (RADIUS + growth) * SPHERE
    gaps = find_contacts(outlines_of(ring, [CENTRE]), vertices, SPHERE).gaps(vertices)
    assert np.quantile(gaps, 0.1) == pytest.approx(-growth, abs=0.004)


@pytest.mark.parametrize("seed", [0, 4], ids=["forwards", "backwards"])
def test_vertices_follow_a_spin_that_the_shape_does_not_show(ring, seed):
    spin, places = Rotation.from_rotvec([0, 0.15, 0]), [CENTRE + 0.08 * frame for frame in range(5)]

    def cloud(frame):
        return Cloud(places[frame] + RADIUS * SPHERE, SPHERE, 0.08 + RADIUS * (spin.apply(SPHERE) - SPHERE))

    stay = Stay(actor=0, frames=range(5), keys=(0, 4), seed=seed)
    posed = carried(ball(places), stay, cloud, lambda frame: outlines_of(ring, [places[frame]]))
    meshes = [one.mesh for one in posed.values()]
    assert list(posed) == list(range(5)) and all((mesh.faces == meshes[0].faces).all() for mesh in meshes)
    assert all((posed[frame].ahead == meshes[frame + 1].vertices).all() for frame in range(4))
    assert_allclose(meshes[4].vertices, places[4] + (spin**4).apply(meshes[0].vertices - places[0]), atol=0.01)


@pytest.mark.parametrize("seed", [0, 3], ids=["forwards", "backwards"])
def test_a_key_frame_that_the_mesh_cannot_fit_brings_its_own_faces(ring, seed):
    def centres(frame):
        return CENTRE + np.outer([0] if (frame < 2 if seed == 0 else frame > 2) else [0.6, -0.6], (0, 0, 1))

    def cloud(frame):
        normals = np.tile(SPHERE, (len(centres(frame)), 1))
        return Cloud(centres(frame).repeat(len(SPHERE), axis=0) + 0.2 * normals, normals, 0 * normals)

    stay = Stay(actor=0, frames=range(4), keys=(0, 2, 3), seed=seed)
    posed = carried(ball([CENTRE] * 4), stay, cloud, lambda frame: outlines_of(ring, centres(frame), 0.2))
    first, second, third, fourth = (one.mesh.faces for one in posed.values())
    assert first is second and np.array_equal(third, fourth) and not np.array_equal(second, third)
    assert np.ptp(posed[3 - seed].mesh.vertices[:, 2]) == pytest.approx(1.6, abs=0.03)
    assert len(posed[1].ahead) == len(posed[1].mesh.vertices)


def test_a_frame_with_a_hand_on_the_hip_promises_less(scene, ring):
    joints = scene.actors[0].joints[[0, 0]]
    joints[1, 9] = joints[1, 11]
    person = replace(scene.actors[0], joints=joints)
    seen = Observation(Cloud(CENTRE + RADIUS * SPHERE, SPHERE, SPHERE), outlines_of(ring, [CENTRE]))
    assert seen.promise(person, 1) < seen.promise(person, 0)


def test_rounding_takes_off_what_three_cameras_leave_despite_noisy_joints(scene, ring, sights):
    person, truth = scene.actors[0], RayCaster([scene.mesh(scene.actors[0], 0)]).scene
    noisy = replace(person, joints=np.random.default_rng(0).normal(person.joints, 0.015))
    views = [Silhouette(c, s.labels == 1, s.labels > 1) for c, s in zip(ring[:3], sights[0], strict=False)]
    hull = carve(noisy, 0, views)
    before, after = (
        truth.compute_distance(volume.surface().vertices.astype("f")).numpy().mean()
        for volume in (hull, rounded(hull, noisy, 0, views))
    )
    assert after < min(0.65 * before, 0.01)


def test_rounding_keeps_a_skirt(scene, ring):
    person = scene.actors[0]
    skirt = Mesh(person.joints[0, 13:15].mean(0) + SPHERE * (0.25, 0.25, 0.3), np.asarray(icosphere(4).faces))
    dressed = merge([scene.mesh(person, 0), skirt])

    def seen(camera, mesh):
        return Drawing.of(mesh, camera).depth > 0

    views = [Silhouette(camera, seen(camera, dressed), np.zeros((240, 280), bool)) for camera in ring]
    mesh = rounded(carve(person, 0, views), person, 0, views).surface()
    assert all(seen(camera, mesh)[seen(camera, skirt)].mean() > 0.93 for camera in ring)


def test_enlarging_scales_flow_and_keeps_instances_apart():
    small = Answer.empty((8, 8))
    small.labels[2:6, 2:4], small.labels[2:6, 4:6] = 7, 9
    small.depth[:], small.flow[:] = small.labels, small.labels[..., None]
    large = enlarge(small, (16, 16))
    assert abs((large.labels == 7).sum() - 32) <= 2
    assert (large.depth == large.labels).all() and (large.flow == 2 * large.labels[..., None]).all()
