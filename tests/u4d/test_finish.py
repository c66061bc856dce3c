"""What the meshes give back to the images, and the measures that need no truth."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose

from u4d_method.export.consistency import carried_overlap, projection_errors
from u4d_method.finish.drawing import Drawing
from u4d_method.finish.mending import mend_labels, mend_maps
from u4d_method.finish.motion import Sight, brightness, lasting_hits, refine_motion
from u4d_method.finish.stage import Frame
from u4d_method.joint.answer import Answer
from u4d_method.priors.appearance import Appearance, ColourModel
from u4d_method.rig.pictures import grey
from u4d_method.surface.graph import Graph
from u4d_method.surface.mesh import Mesh
from u4d_method.surface.stage import Posed


def answer_of(sight):
    return Answer(sight.labels, sight.depth.astype("f"), sight.flow.astype("f"))


def test_brightness_corrects_a_wrong_motion_despite_a_change_of_exposure(scene, ring, sights):
    ball = scene.actors[2]
    mesh, truth = scene.mesh(ball, 0), scene.mesh(ball, 1).vertices
    guess, views = truth + np.array([0.008, -0.008, 0.008]), []
    for camera, now, later in zip(ring, sights[0], sights[1], strict=True):
        drawn, moved = Drawing.of(mesh, camera), Drawing.of(Mesh(guess, mesh.faces), camera)
        hits = lasting_hits(drawn, now.labels == ball.id, moved, later.labels == ball.id)
        views.append(Sight(hits, drawn.pixels, brightness(grey(now.image)), brightness(grey(later.image) + 6), camera))
    found = refine_motion(mesh, Graph.of(mesh, ball, 0), guess, views)
    assert np.linalg.norm(found - truth, axis=-1).mean() < 0.003


@pytest.mark.parametrize("colour", [(90, 60, 30), (38, 48, 105)], ids=["brown", "like the trousers"])
def test_meshes_restore_a_lost_leg_but_do_not_paint_over_furniture(sights, colour):
    truth = sights[0][0]
    image, labels, table = truth.image.copy(), truth.labels.copy(), np.s_[112:144]
    image[table], labels[table], labels[170:] = colour, 0, 0
    plate = np.where(truth.labels[..., None] > 0, 110, image).astype("f")
    plate[table] = image[table]
    models = {label: ColourModel.fit(image[labels == label]) for label in range(4)}
    mended = mend_labels(labels, truth.labels, image, Appearance(models, plate), np.ones(labels.shape, bool))
    assert (mended == truth.labels)[170:][truth.labels[170:] > 0].mean() > 0.9
    assert truth.labels[120:136].any() and not mended[120:136].any()


@pytest.mark.parametrize("wrong", ["mesh", "view"])
def test_the_flow_that_explains_the_next_image_wins(scene, ring, sights, wrong):
    truth, (now, later) = sights[0][0], (scene.mesh(scene.actors[0], frame) for frame in (0, 1))
    answer = replace(answer_of(truth), flow=truth.flow.astype("f") + 5 * (wrong == "view"))
    landings = {1: ring[0].project(later.vertices)[0] + 5 * (wrong == "mesh")}
    greys = [grey(seen[0].image).astype("f") for seen in sights[:2]]
    mended = mend_maps(answer, truth.labels, {1: Drawing.of(now, ring[0])}, landings, greys)
    assert np.median(np.linalg.norm(mended.flow - truth.flow, axis=-1)[truth.labels == 1]) < 0.05
    assert (mended.labels == truth.labels).all() and (mended.flow == answer.flow)[truth.labels > 1].all()


def test_the_correspondence_leads_to_the_same_spot_on_other_faces(scene):
    old, later = (scene.mesh(scene.actors[2], frame) for frame in (0, 1))
    new = Mesh(later.vertices[::-1], len(later.vertices) - 1 - later.faces)
    frames = [SimpleNamespace(posed={1: Posed(mesh, None, later.vertices)}) for mesh in (old, later, new)]
    assert not Frame.correspondence(frames[0], 1, frames[1])
    triangles, weights = Frame.correspondence(frames[0], 1, frames[2]).values()
    assert_allclose(np.einsum("nk,nki->ni", weights, new.vertices[new.faces[triangles]]), later.vertices, atol=1e-5)


def test_the_projection_error_finds_the_view_whose_depth_is_off(ring, sights):
    answers = [answer_of(sight) for sight in sights[0]]
    right = projection_errors(ring, answers)
    answers[2] = replace(answers[2], depth=answers[2].depth - 0.05 * (answers[2].labels > 0))
    wrong = projection_errors(ring, answers)
    assert right.max() < 0.015 and wrong.argmax() == 2 and wrong[2] > 0.035
    assert np.isnan(projection_errors(ring, [Answer.empty((240, 280)), *answers[1:]])[0])


def test_masks_carried_by_the_true_flow_overlap_and_those_left_behind_do_not(sights):
    answers = [answer_of(seen[0]) for seen in sights]
    assert carried_overlap(answers) > 0.8 > 0.6 > carried_overlap(replace(a, flow=0 * a.flow) for a in answers)
    assert np.isnan(carried_overlap([Answer.empty((8, 8))] * 2))
