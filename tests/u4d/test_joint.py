"""The joint optimisation of a whole instant of the generated rig."""

import json
from dataclasses import fields, replace
from types import SimpleNamespace

import numpy as np
import pytest

from nerfstudio_onthego.core.cameras import Camera
from nerfstudio_onthego.core.errors import InputError
from nerfstudio_onthego.core.images import read_rgb, write_png
from u4d_method.cluster.workers import Workers
from u4d_method.demo.rig import write_calibration
from u4d_method.demo.scene import ring_of_cameras
from u4d_method.export.files import export
from u4d_method.joint import solve as solver
from u4d_method.joint.energy import Weights
from u4d_method.joint.evidence import build_problem
from u4d_method.joint.expansion import State, descend, total_energy
from u4d_method.joint.instant import prepare
from u4d_method.joint.shots import Picture, take_shot
from u4d_method.joint.stereo import correlate
from u4d_method.joint.terms import OFFSETS, UNKNOWN, depth_term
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
    rig, cache = read_rig(tiny_rig), tmp_path_factory.mktemp("cache")
    return find_priors(rig, footage, Sources.of(rig, MethodConfig()), MethodConfig(), cache, Workers())


@pytest.fixture(scope="module")
def instant(priors):
    footage, shots = priors.footage, []
    for view in footage.views:
        pictures = (Picture(footage.image(view, frame), footage.cameras[view][frame]) for frame in (FRAME, FRAME + 1))
        shots.append(take_shot(footage, priors.masks, priors.actors, view, FRAME, *pictures))
    return prepare(shots)


@pytest.fixture(scope="module")
def appearance(priors):
    return fit_appearance(priors.footage, priors.masks, 0, range(4), [actor.id for actor in priors.actors])


@pytest.fixture(scope="module")
def optimise(appearance, instant):
    def run(weights):
        problem = build_problem(instant, 0, appearance, np.zeros((0, 3)), weights)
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


def test_without_the_optimisation_the_priors_stand(optimise, appearance, instant, sights):
    problem, truth = build_problem(instant, 0, appearance, np.zeros((0, 3)), Weights()), sights[FRAME][0]
    start, answer = solver.unsolved(problem, instant.shots[0], instant.coarse[0]), optimise(Weights())
    before, after = (((found.labels > 0) != (truth.labels > 0)).mean() for found in (start, answer))
    assert after < before < 0.015
    assert np.median(np.abs(start.depth - truth.depth)[truth.labels > 0]) < 0.02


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
    keypoints = load_keypoints(rig := read_rig(tiny_rig), good, find_keypoints(rig), Workers())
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


def test_a_rig_in_millimetres_with_an_empty_frame_and_a_camera_that_looks_away(rig_copy, ring, sights, tmp_path):
    millimetres = np.column_stack([np.ones((4, 3)), (1000, 1000, 1000, 1)])
    cameras = [Camera(camera.lens, camera.to_world * millimetres) for camera in ring]
    cameras[4] = Camera(ring[4].lens, cameras[4].to_world @ np.diag([-1, 1, -1, 1]))
    write_calibration(rig_copy, {f"cam{view}": camera for view, camera in enumerate(cameras)})
    for path in [*rig_copy.glob("keypoints/cam4/*"), *rig_copy.glob("keypoints/*/000000*")]:
        path.write_text(json.dumps({"people": []}))
    for path in [*rig_copy.glob("masks/cam4/*"), *rig_copy.glob("masks/*/000000*")]:
        write_png(path, np.zeros((240, 280), np.uint8))
    result = reconstruct(rig_copy, tmp_path / "run", tmp_path / "cache", MethodConfig(resolution=211, workers=1))
    assert [instance["frames"] for instance in result.scene["instances"]] == [[1, 2, 3]] * 2
    assert [surface.mesh.vertices[:, 2].max() for surface in result.surfaces(2)] == pytest.approx([1.74] * 2, abs=0.06)
    export(result, tmp_path / "export", workers=1)
    first, away, found = (read_rgb(tmp_path / f"export/masks/cam{v}/00000{f}.png") for v, f in ((0, 0), (4, 2), (0, 2)))
    assert not first.any() and not away.any()
    assert (found[..., 0] > 0)[np.isin(sights[2][0].labels, (1, 2))].mean() > 0.9


def test_every_weight_reaches_the_energy(appearance, instant, scene):
    surface, random = scene.mesh(scene.actors[0], FRAME).vertices, np.random.default_rng(0)
    instant = replace(instant, sparse=[surface] * len(instant.shots))
    full = build_problem(instant, 0, appearance, surface, Weights()).energy
    label = full.by_label.argmin(0).astype(np.int32)
    depth = np.where(label > 0, random.integers(UNKNOWN, size=len(label)), UNKNOWN).astype(np.int32)
    state = State(label, depth, random.normal(0, 2, (len(label), 2)).astype(np.float32))
    background = State(0 * label, 0 * depth + UNKNOWN, state.flow)
    for field in fields(Weights):
        without = build_problem(instant, 0, appearance, surface, Weights(**{field.name: 0.0})).energy
        assert any(abs(total_energy(full, s) - total_energy(without, s)) > 0.1 for s in (state, background)), field.name


def test_a_camera_that_is_far_off_is_named(rig_copy, ring, tmp_path):
    cameras = [*ring[:4], Camera(ring[4].lens, ring[4].to_world + np.outer([0, 0, 0.7, 0], [0, 0, 0, 1]))]
    write_calibration(rig_copy, {f"cam{view}": camera for view, camera in enumerate(cameras)})
    with pytest.raises(InputError, match=r"cam4\.mp4 shows people elsewhere"):
        reconstruct(rig_copy, tmp_path / "run", tmp_path / "cache", MethodConfig(workers=1))


def test_nobody_in_view_is_said_before_the_long_work(rig_copy, tmp_path):
    for path in rig_copy.glob("keypoints/*/*.json"):
        path.write_text(json.dumps({"people": []}))
    with pytest.raises(InputError, match="shows nobody"):
        reconstruct(rig_copy, tmp_path / "run", tmp_path / "cache", MethodConfig(workers=1))
    assert [path.name for path in (tmp_path / "cache").iterdir()] == ["frames"]
