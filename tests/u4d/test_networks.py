"""The loaders: real DETR and SAM where the test data is, and ViTPose as a tiny random model."""

import numpy as np
import pytest

from nerfstudio_onthego.core.errors import InputError
from nerfstudio_onthego.core.video import decode_video
from u4d_method.cluster.workers import Workers
from u4d_method.priors.detections import Boxes, estimate_keypoints
from u4d_method.priors.models import Model
from u4d_method.priors.networks import Detector, PoseEstimator, Segmenter
from u4d_method.settings import MethodConfig


def test_detr_and_sam_find_two_people_and_a_ball(shared_data):
    image = next(decode_video(shared_data / "people/basketball/hdVideos/hd_00_08.mp4"))
    boxes, classes = Detector(MethodConfig.detector)(image)
    assert sorted(classes) == ["person", "person", "sports ball"]
    masks = Segmenter(MethodConfig.segmenter)(image, boxes, [np.zeros((0, 3))] * 3) > 0
    red, green, _ = image[masks[classes.index("sports ball")]].mean(0)
    assert red > 1.5 * green
    for mask, box in zip(masks, boxes, strict=True):
        y, x = np.nonzero(mask)
        np.testing.assert_allclose([x.min(), y.min(), x.max(), y.max()], box, atol=12)


def test_vitpose_gives_17_joints_round_each_box(tmp_path, footage):
    from transformers import VitPoseBackboneConfig, VitPoseConfig, VitPoseForPoseEstimation, VitPoseImageProcessor

    backbone = VitPoseBackboneConfig(hidden_size=8, num_hidden_layers=1, num_attention_heads=1, out_indices=[1])
    VitPoseForPoseEstimation(VitPoseConfig(backbone_config=backbone, num_labels=17)).save_pretrained(tmp_path / "model")
    VitPoseImageProcessor().save_pretrained(tmp_path / "model")
    corners = np.array([[20.0, 30, 80, 110], [180, 120, 240, 200], [0, 0, 9, 9]])
    views = [Boxes(corners, ["person", "person", "chair"]), *[Boxes(corners[:0], [])] * 4]
    keypoints = estimate_keypoints(
        footage, {0: views}, Model.named("PoseEstimator", str(tmp_path / "model")), tmp_path, Workers()
    )
    assert [found.shape for found in keypoints[3]] == [(2, 17, 3), *[(0, 17, 3)] * 4]
    # Random heat maps peak anywhere in the padded box, which reaches 37 by 50 pixels from its middle.
    assert np.median(np.abs(keypoints[3][0][..., :2] - [[(50, 70)], [(210, 160)]]), axis=1).max() < 55


def test_a_model_that_cannot_be_had_names_the_ways_out(tmp_path):
    with pytest.raises(InputError, match=r"cannot be loaded.*supply keypoints/"):
        PoseEstimator(str(tmp_path))
