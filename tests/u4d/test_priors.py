"""Skeletons and identities from flawed detections, masks and colour models."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.spatial.transform import Rotation
from scipy.stats import multivariate_normal

from nerfstudio_onthego.core.cameras import Camera
from u4d_method.cluster.workers import Workers
from u4d_method.demo.scene import Scene
from u4d_method.priors.actors import adult_unit, find_people, identify, track_objects, track_people
from u4d_method.priors.aiming import turn_back
from u4d_method.priors.appearance import ColourModel, plate_likelihood
from u4d_method.priors.association import Finding
from u4d_method.priors.body import LIMBS, MIRRORED
from u4d_method.priors.capsules import capsule_distance, draw_bones
from u4d_method.priors.detections import Boxes
from u4d_method.priors.masks import STRANGER, adopt, segment
from u4d_method.priors.trajectories import keep_sides, link, smooth_skeleton
from u4d_method.rig.footage import Footage

FRAMES = 30


@pytest.fixture(scope="module")
def take():
    return Scene(FRAMES)


@pytest.fixture(scope="module")
def blank(ring):
    """Cameras without images."""
    return Footage(folders=(), cameras=tuple((camera,) * FRAMES for camera in ring), frame_rate=30)


def detect(ring, skeletons, random, *, missed=0.0, swapped=0.0):
    views = []
    for camera in ring:
        people = [
            np.column_stack([random.normal(camera.project(joints)[0], 1.0), np.ones(17)])[
                MIRRORED if random.random() < swapped else slice(None)
            ]
            for joints in skeletons
            if random.random() >= missed
        ]
        views.append(random.permutation(np.reshape(people, (-1, 17, 3))))
    return views


def test_people_who_pass_each_other_keep_their_identity_despite_misses_and_swaps(take, ring, blank):
    random, truth = np.random.default_rng(0), np.array([actor.joints[:FRAMES] for actor in take.actors[:2]])
    keypoints = [detect(ring, truth[:, frame], random, missed=0.17, swapped=0.1) for frame in range(FRAMES)]
    keypoints[14] = keypoints[15] = detect(ring, [], random)
    people = track_people(blank, find_people(blank, keypoints, Workers()), 1.0)
    errors = [np.linalg.norm(person.joints - truth, axis=-1).mean((1, 2)) for person in people]
    assert sorted(np.argmin(errors, axis=1)) == [0, 1] and np.min(errors, axis=1).max() < 0.02


def test_a_latecomer_counts_and_a_bystander_does_not(take, ring, blank):
    random, keypoints = np.random.default_rng(0), []
    for frame in range(FRAMES):
        views = detect(ring, [actor.joints[frame] for actor in take.actors[: 1 + (frame >= 10)]], random)
        for view, extra in enumerate(detect(ring[:2], [take.actors[0].joints[0] - (0.6, 0.9, 0)], random)):
            views[view] = np.concatenate([views[view], extra])
        keypoints.append(views)
    people = track_people(blank, find_people(blank, keypoints, Workers()), 1.0)
    assert [sum(map(person.is_present, range(FRAMES))) for person in people] == [30, 20]


def test_sides_that_all_views_swap_at_once_are_put_right(take, ring, blank):
    random, truth = np.random.default_rng(0), take.actors[0].joints[:FRAMES]
    keypoints = [detect(ring, [joints], random, swapped=frame % 7 < 2) for frame, joints in enumerate(truth)]
    [person] = track_people(blank, find_people(blank, keypoints, Workers()), 1.0)
    assert np.linalg.norm(person.joints - truth, axis=-1).mean() < 0.015


@pytest.mark.parametrize("degrees", [(0, 0, 0), (2, 0, 0), (0, 0.8, 0), (-2, 3, 2)])
def test_a_knocked_camera_is_turned_back_in_any_unit(take, ring, blank, degrees):
    random, turn = np.random.default_rng(0), np.eye(4)
    skeletons = np.array([actor.joints[:FRAMES:5] for actor in take.actors[:2]]).swapaxes(0, 1)
    keypoints = [detect(ring, people, random, missed=0.15, swapped=0.1) for people in skeletons]
    turn[:3, :3] = Rotation.from_rotvec(degrees, degrees=True).as_matrix()
    knocked = (Camera(ring[2].lens, ring[2].to_world @ turn),) * FRAMES
    given = replace(blank, cameras=(*blank.cameras[:2], knocked, *blank.cameras[3:])).scaled(1000)
    footage, turned = turn_back(given, keypoints)
    assert turned == ({2: pytest.approx(np.linalg.norm(degrees), abs=0.2)} if any(degrees) else {})
    assert_allclose(footage.cameras[2][0].to_world[:3, :3], ring[2].to_world[:3, :3], atol=0.005)


def test_joints_that_no_camera_sees_stay_with_the_body(take, ring, blank):
    truth, random = take.actors[0].joints[:FRAMES], np.random.default_rng(0)
    keypoints = [detect(ring, [joints], random) for joints in truth]
    for found in (found for views in keypoints for found in views):
        found[:, [3, 15, 16]] = 0
    findings = find_people(blank, keypoints, Workers())
    [person] = track_people(blank, findings, 1.0)
    assert adult_unit(findings) == pytest.approx(1, abs=0.05) and person.size == pytest.approx(1.32, abs=0.05)
    assert np.linalg.norm(person.joints - truth, axis=-1).max() < 0.35


def test_smoothing_steadies_limbs_and_drops_outliers(take):
    truth = take.actors[0].joints
    noisy = np.random.default_rng(0).normal(truth, 0.02)
    noisy[9, 10] += 0.6
    smooth = smooth_skeleton(noisy, np.ones(truth.shape[:2]), 30)
    assert np.linalg.norm(smooth - truth, axis=-1).max() < 0.08
    assert max(np.linalg.norm(smooth[:, a] - smooth[:, b], axis=-1).std() for a, b in LIMBS) < 0.002


@pytest.mark.parametrize(("keep", "expected"), [((), ["sports ball"]), (("chair",), ["chair", "sports ball"])])
def test_objects_count_if_they_move_or_are_asked_for(take, ring, blank, keep, expected):
    def boxes(camera, frame):
        centres = np.array([take.actors[2].joints[frame, 0], (0.5, 0.9, 0.4), take.actors[0].joints[frame, 5]])
        pixels, depth = camera.project(centres)
        half = (0.13 * camera.lens.fx / depth)[:, None]
        return Boxes(np.hstack([pixels - half, pixels + half]), ["sports ball", "chair", "backpack"])

    found = track_objects(blank, {f: [boxes(camera, f) for camera in ring] for f in range(0, FRAMES, 4)}, [], keep)
    assert [actor.category for actor in found] == expected
    assert_allclose(found[-1].joints[:29], take.actors[2].joints[:29], atol=0.05)
    assert found[-1].size == pytest.approx(0.26, rel=0.1)


def test_one_odd_frame_does_not_mirror_the_rest_of_a_take(take):
    truth = np.tile(take.actors[0].joints[0], (200, 1, 1))
    joints = truth.copy()
    joints[100], joints[101] = (truth[0] + truth[0, MIRRORED]) / 2, truth[0, MIRRORED]
    kept = keep_sides({frame: Finding(found, np.ones(17), 5, 1.0) for frame, found in enumerate(joints)})
    assert_allclose([finding.joints for finding in kept.values()][101:], truth[101:])


def test_a_ball_that_bounces_stays_one_object():
    heights = np.abs(np.arange(-3, 4)) * 0.7
    findings = {4 * i: [Finding(np.array([[0, 0, z]]), np.ones(1), 5, 0.24)] for i, z in enumerate(heights)}
    assert [len(trajectory) for trajectory in link(findings, 30, speed=6.0)] == [7]


def test_who_returns_gets_the_same_id_and_a_stranger_does_not(scene, footage):
    def during(actor, frames):
        joints = np.full_like(actor.joints[:4], np.nan)
        joints[frames] = actor.joints[frames]
        return replace(actor, joints=joints, confidence=np.isfinite(joints[..., 0]) * 1.0)

    red, yellow, _ = scene.actors
    actors = identify(footage, [during(red, [0]), during(yellow, [2]), during(red, [3])])
    assert [[f for f in range(4) if actor.is_present(f)] for actor in actors] == [[0, 3], [2]]


@pytest.mark.parametrize("numbers", [[0, 7, 2, 4], [0, 1, 1, 1]], ids=["shuffled", "binary"])
def test_supplied_masks_get_the_actors_ids(scene, ring, sights, numbers):
    for camera, sight in zip(ring, sights[0], strict=True):
        supplied = np.array(numbers)[sight.labels]
        supplied[:9, :9] = 9
        labels = adopt(supplied, {actor.id: draw_bones(actor, 0, camera) for actor in scene.actors})
        assert (labels == sight.labels)[sight.labels > 0].mean() > 0.98 and labels[0, 0] == STRANGER


def test_a_worn_thing_joins_its_wearer_and_a_missed_person_is_prompted_from_the_skeleton(scene, ring, sights, footage):
    truth = sights[0][0].labels
    x, y = ring[0].project(scene.actors[0].joints[0, 11])[0].astype(int)
    bag = np.zeros(truth.shape, bool)
    bag[y - 8 : y + 8, x - 16 : x + 16] = True

    def segmenter(image, boxes, points):
        assert all(truth[*clicks[clicks[:, 2] > 0, 1::-1].astype(int).T].all() for clicks in points)
        return np.where([truth == 1, truth == 2, truth == 3, bag], 9.0, -9.0)

    detected = Boxes(np.array([[x - 16.0, y - 8, x + 16, y + 8]]), ["handbag"])
    labels = segment(segmenter, footage, scene.actors, 0, 0, detected)
    assert (bag & (truth == 0)).any() and (labels == np.where(bag & (truth == 0), 1, truth)).mean() > 0.999


def test_capsule_distance_matches_brute_force(scene):
    person, points = scene.actors[0], np.random.default_rng(0).uniform(-1, 2, (200, 3))
    start, end = person.bones(0).swapaxes(0, 1)
    axis = start + np.linspace(0, 1, 500)[:, None, None] * (end - start)
    expected = (np.linalg.norm(points[:, None, None] - axis, axis=-1).min(1) - person.radii).min(1)
    assert_allclose(capsule_distance(points, person.bones(0), person.radii)[0], expected, atol=1e-4)


def test_a_colour_model_recovers_its_density():
    source = multivariate_normal([200, 60, 90], [[400, 150, 0], [150, 300, 0], [0, 0, 200]], seed=0)
    colours = source.rvs(300)
    assert np.abs(ColourModel.fit(source.rvs(5000)).log_likelihood(colours) - source.logpdf(colours)).mean() < 0.25


def test_a_shadow_is_likelier_background_than_another_hue():
    plate = np.full((3, 3), (160.0, 140, 120))
    same, shadow, other = plate_likelihood(plate * [[1] * 3, [0.6] * 3, [0.6, 1, 0.6]], plate, np.full(3, -14.0))
    assert same > shadow > other + 4
