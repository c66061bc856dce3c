"""Features, flow, deformation and key frames, against known motion."""

from dataclasses import replace

import cv2
import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.spatial.transform import Rotation

from nerfstudio_onthego.core.images import write_png
from u4d_method.priors.masks import AnchorMasks
from u4d_method.rig.pictures import grey
from u4d_method.rig.projection import nearest
from u4d_method.tracks import keyframes
from u4d_method.tracks.deformation import Binding, Deformation, Goal
from u4d_method.tracks.flow import dense_flow
from u4d_method.tracks.parts import fit_parts
from u4d_method.tracks.sparse import Features, describe, follow, mutual_matches, sparse_points

TEXTURE = cv2.GaussianBlur(np.random.default_rng(0).integers(256, size=(120, 160), dtype=np.uint8), (0, 0), 1.2)


def test_a_guess_lets_flow_find_a_large_motion():
    box, guess = np.s_[40:60, 20:80], np.full((20, 60, 2), (38, 1), np.float32)
    assert_allclose(dense_flow(TEXTURE, np.roll(TEXTURE, 40, axis=1), box, guess).mean((0, 1)), (40, 0), atol=0.3)


def test_tracks_that_do_not_hold_both_ways_are_dropped():
    later = np.roll(TEXTURE, (2, 3), axis=(0, 1))
    later[:, 80:] = TEXTURE[::-1, :80]
    mask = np.zeros(TEXTURE.shape, bool)
    mask[10:-10, 10:-10] = True
    start, end = follow(TEXTURE, later, mask, np.zeros((60, 80, 2), np.float32))
    assert (start[:, 0] < 70).sum() > 2 * (start[:, 0] > 85).sum()
    assert_allclose((end - start)[start[:, 0] < 65].mean(0), (3, 2), atol=0.05)


def test_matches_must_be_mutual():
    first, second = (Features(np.zeros((len(d), 2)), np.array(d, float)) for d in ([[0], [1], [10]], [[9], [0.2]]))
    assert_allclose(mutual_matches(first, second), [[0, 2], [1, 0]])


def test_sparse_points_are_those_that_two_views_agree_on(ring):
    points = np.random.default_rng(0).uniform((-0.5, -0.5, 0.3), (0.5, 0.5, 1.6), (12, 3))
    features = [Features(camera.project(points)[0], np.eye(12)) for camera in ring[:2]]
    features[1].pixels[0, 1] += 25
    assert_allclose(sparse_points(ring[:2], features)[0], points[1:], atol=1e-3)


@given(st.integers(0, 10_000))
def test_a_deformation_recovers_a_rigid_motion_through_its_links(seed):
    random = np.random.default_rng(seed)
    points, turn, shift = random.normal(size=(20, 3)), Rotation.from_rotvec(random.normal(0, 0.3, 3)), random.random(3)
    seen = Goal.at(Binding.rigid(points, np.zeros(20, int)), turn.apply(points) + shift, 1.0)
    links = Goal.at(Binding.difference(points[:6], np.tile([0, 1], (6, 1))), 0.0, 1.0)
    pose = Deformation.identity(points[:2])
    for _ in range(6):
        pose = pose.step([seen, links])
    assert_allclose(pose.move(Binding.rigid(points, np.ones(20, int))), turn.apply(points) + shift, atol=1e-6)


@given(st.integers(0, 10_000))
def test_a_step_solves_the_dense_least_squares_problem(seed):
    random = np.random.default_rng(seed)
    binding = Binding(random.normal(size=(40, 3)), random.integers(4, size=(40, 3)), random.dirichlet([1] * 3, 40))
    goal = Goal(binding, random.normal(binding.points, 0.05), random.normal(size=(40, 2, 3)))
    start = Deformation.identity(random.normal(size=(4, 3)))

    def residuals(change):
        turns, places = Rotation.from_rotvec(change[:, :3]).as_matrix(), start.places + change[:, 3:]
        arms = np.einsum("nkij,nkj->nki", turns[binding.parts], binding.points[:, None] - start.centres[binding.parts])
        moved = np.einsum("nk,nki->ni", binding.weights, arms + places[binding.parts])
        return np.einsum("nij,nj->ni", goal.metric, moved - goal.target).ravel()

    at_start = residuals(np.zeros((4, 6)))
    slopes = np.array([residuals(1e-7 * change) - at_start for change in np.eye(24).reshape(-1, 4, 6)]).T / 1e-7
    change = np.linalg.lstsq(slopes, -at_start, rcond=None)[0].reshape(4, 6)
    assert_allclose(start.step([goal], damping=0).places, start.places + change[:, 3:], atol=1e-5)


def test_tracks_correct_noisy_joints(scene, ring):
    person, random = scene.actors[0], np.random.default_rng(0)
    now, later = (scene.mesh(person, frame).vertices[::3] for frame in (0, 1))
    origins = np.array([camera.centre for camera in ring])[random.integers(len(ring), size=len(now))]
    noisy = replace(person, joints=random.normal(person.joints, 0.01))
    alone = fit_parts(noisy, 0, now[:0], origins[:0], now[:0]).move(now)
    helped = fit_parts(noisy, 0, now, origins, later - origins).move(now)
    assert np.linalg.norm(helped - later, axis=1).mean() < 0.3 * np.linalg.norm(alone - later, axis=1).mean()


def test_the_five_measures(scene, sights):
    mask, joints = np.pad(sights[0][0].labels == 1, ((0, 0), (0, 100))), scene.actors[0].joints[0]
    moved, features = np.roll(mask, 100, axis=1), describe(grey(sights[0][0].image), mask[:, :-100].copy())
    assert nearest(mask, features.pixels).mean() > 0.9
    assert keyframes.shared_matches(features, features) > 0.9
    assert keyframes.shared_matches(features, describe(TEXTURE, TEXTURE > 0)) < 0.05
    assert keyframes.pose_likeness(joints, joints + 5) > 0.99 > 0.2 > keyframes.pose_likeness(joints, joints[::-1])
    assert keyframes.shape_likeness(mask, moved) == 1 > keyframes.shape_likeness(mask, mask[::-1])
    assert (keyframes.semantic_likeness(mask, mask), keyframes.semantic_likeness(mask, moved)) == (1, 0)
    assert [keyframes.nearness(seconds) for seconds in (0, 0.5, 7)] == [1, 0.5, 0]


def test_a_key_frame_starts_where_the_actor_changes(scene, sights, footage, tmp_path):
    masks, joints = AnchorMasks(tmp_path, (0, 1, 2, 3)), scene.actors[0].joints.copy()
    joints[2:] = joints[2:, ::-1]
    for frame in masks.frames:
        for view, sight in enumerate(sights[frame]):
            write_png(masks.path(view, frame), np.uint8(sight.labels == (1 if frame < 2 else 3)))
    assert keyframes.choose_key_frames(footage, replace(scene.actors[0], joints=joints), masks, range(4)) == [0, 2]
