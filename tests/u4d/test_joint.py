"""The joint optimisation of a whole instant of the generated rig."""

import json
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from nerfstudio_onthego.core.cameras import Camera
from nerfstudio_onthego.core.errors import InputError
from u4d_method.demo.scene import ring_of_cameras
from u4d_method.joint import solve as solver
from u4d_method.joint.energy import Weights
from u4d_method.joint.evidence import pose_problem
from u4d_method.joint.expansion import descend, total_energy
from u4d_method.joint.shots import Picture, take_shot
from u4d_method.joint.stage import prepare
from u4d_method.joint.stereo import correlate
from u4d_method.joint.terms import OFFSETS, depth_term
from u4d_method.pipeline import reconstruct
from u4d_method.priors.alignment import realign
from u4d_method.priors.appearance import fit_appearance
from u4d_method.priors.detections import load_keypoints
from u4d_method.priors.stage import Sources, find_priors
from u4d_method.priors.supplied import find_keypoints
from u4d_method.rig.projection import centres, lift
from u4d_method.rig.reader import read_rig
from u4d_method.settings import MethodConfig

FRAME = 1
"""It has no masks of its own."""


@pytest.fixture(scope="module")
def priors(tiny_rig, footage, tmp_path_factory):
    rig = read_rig(tiny_rig)
    return find_priors(rig, footage, Sources.of(rig, MethodConfig()), MethodConfig(), tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="module")
def instant(priors):
    footage, shots = priors.footage, []
    for view in footage.views:
        pictures = (Picture(footage.image(view, frame), footage.cameras[view][frame]) for frame in (FRAME, FRAME + 1))
        shots.append(take_shot(footage, priors.masks, priors.actors, view, FRAME, *pictures))
    return prepare(shots)


@pytest.fixture(scope="module")
def optimise(priors, instant):
    appearance = fit_appearance(priors.footage, priors.masks, 0, range(4), [actor.id for actor in priors.actors])

    def run(weights):
        problem = pose_problem(instant, 0, appearance, np.zeros((0, 3)), weights)
        return solver.solve(problem, instant.shots[0], instant.coarse[0], appearance)

    return run


def test_the_energy_never_rises_and_the_answer_beats_its_priors(optimise, instant, sights, monkeypatch):
    descents = []

    def watched(energy, *arguments, **options):
        states = list(descend(energy, *arguments, **options))
        descents.append([total_energy(energy, state) for state in states])
        return states

    monkeypatch.setattr(solver, "descend", watched)
    answer, truth = optimise(Weights()), sights[FRAME][0]
    assert len(descents) == 2 and all(np.diff(run).max() < 1e-2 and run[-1] < run[0] for run in descents)
    prior = instant.shots[0].labels.repeat(2, 0).repeat(2, 1)
    assert ((answer.labels > 0) != (truth.labels > 0)).sum() < 0.6 * ((prior > 0) != (truth.labels > 0)).sum()


def test_photo_consistency_finds_the_surface_behind_a_wrong_shape(scene):
    cameras = ring_of_cameras(12, 640, 560)[:2]
    own, other = (Picture(sight.image, camera) for sight, camera in zip(scene.see(cameras, 0), cameras, strict=True))
    truth, its_truth = scene.see([own.small_camera, other.small_camera], 0)
    region = truth.labels == 2
    points = lift(own.small_camera, centres(region)[:, None], truth.depth[region, None] - 0.02 + OFFSETS)
    facing = np.broadcast_to(-other.camera.to_world[:3, 2], (*region.shape, 3))
    correlation, seen = correlate(own, region, points, other, SimpleNamespace(front=its_truth.depth, normals=facing))
    best = OFFSETS[depth_term(correlation[None])[seen > 0, :-1].argmin(1)]
    assert (seen > 0).mean() > 0.5 and (np.abs(best - 0.02) < 0.011).mean() > 0.6


def test_a_camera_that_is_off_is_named_and_re_aimed(priors, tiny_rig):
    good = priors.footage
    keypoints = load_keypoints(rig := read_rig(tiny_rig), good, find_keypoints(rig))
    assert realign(good, priors.actors, keypoints, priors.masks)[0] is good
    off = tuple(Camera(replace(c.lens, cx=c.lens.cx + 4), c.to_world) for c in good.cameras[0])
    fixed, errors = realign(replace(good, cameras=(off, *good.cameras[1:])), priors.actors, keypoints, priors.masks)
    assert np.argmax(errors) == 0 and fixed.cameras[0][0].lens.cx == pytest.approx(good.cameras[0][0].lens.cx, abs=0.5)


@pytest.mark.parametrize(
    ("switch", "output"), [("use_pose", "flow"), ("use_motion", "flow"), ("use_semantics", "labels")]
)
def test_each_switch_changes_the_answer(optimise, switch, output):
    with_it, without = (
        getattr(optimise(Weights().under(MethodConfig(**{switch: on}))), output) for on in (True, False)
    )
    assert (with_it != without).any()


def test_nobody_in_view_is_said_before_the_long_work(rig_copy, tmp_path):
    for path in rig_copy.glob("keypoints/*/*.json"):
        path.write_text(json.dumps({"people": []}))
    with pytest.raises(InputError, match="shows nobody"):
        reconstruct(rig_copy, tmp_path / "run", tmp_path / "cache", MethodConfig(workers=1))
    assert [path.name for path in (tmp_path / "cache").iterdir()] == ["frames"]
