"""Flaws in a rig are put right or named; users' priors; projection. test_layouts.py has the formats."""

import json
from dataclasses import replace

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from nerfstudio_onthego.core.cameras import OPENGL_TO_OPENCV, Camera
from nerfstudio_onthego.core.errors import InputError
from nerfstudio_onthego.core.video import decode_video
from u4d_method.demo.rig import write_calibration, write_video
from u4d_method.priors.supplied import find_keypoints, find_masks, read_keypoints, read_mask
from u4d_method.rig.projection import lift, project, sample
from u4d_method.rig.reader import read_rig

POINTS = np.random.default_rng(0).uniform((-0.7, -0.7, 0.2), (0.7, 0.7, 1.7), (30, 3))


def assert_same_cameras(rig, ring, unit=1.0):
    for feed, camera in zip(rig.feeds, ring, strict=True):
        np.testing.assert_allclose(feed.cameras[-1].project(POINTS / unit)[0], camera.project(POINTS)[0], atol=1e-3)


def opencv_matrix(camera):
    return (camera.lens.matrix - [[0, 0, 0.5], [0, 0, 0.5], [0, 0, 0]]).tolist()


def write_toml(rig, ring, size, prefix=b""):
    text = "".join(
        f'[cam_{i:02d}]\nname = "cam_{i:02d}"\nsize = {list(map(float, size))}\nmatrix = {opencv_matrix(camera)}\n'
        f"distortions = {list(camera.lens.distortion[:4])}\n"
        f"rotation = {cv2.Rodrigues(camera.from_world[:3, :3])[0].ravel().tolist()}\n"
        f"translation = {camera.from_world[:3, 3].tolist()}\nfisheye = false\n"
        for i, camera in enumerate(ring)
    )
    (rig / "intri.yml").unlink()
    (rig / "Config.toml").write_text("[project]\n")
    (rig / "Calib.toml").write_bytes(prefix + (text + "[metadata]\nerror = 0.0\n").encode())


def rewrite_video(path, change, **options):
    write_video(path, change(list(decode_video(path))), **options)


def test_toml_with_other_names_and_a_padded_size(rig_copy, ring):
    write_toml(rig_copy, ring, (288, 240), prefix=b"\xef\xbb\xbf")
    rig = read_rig(rig_copy)
    assert_same_cameras(rig, ring)
    assert rig.feeds[0].cameras[0].lens.width == 280
    assert "cam0 is 280×240 and calibrated at 288×240" in rig.notices[0]


def test_scaled_videos_scale_the_lens(rig_copy, ring):
    write_toml(rig_copy, [Camera(c.lens.resized(840, 720), c.to_world) for c in ring], (840, 720))
    assert_same_cameras(read_rig(rig_copy), ring)


def test_transforms_with_moving_cameras_in_any_order(tmp_path, ring):
    frames = []
    for view in range(len(ring)):
        (tmp_path / f"images/c{view}").mkdir(parents=True)
        for time in (1, 0):
            Image.new("RGB", (280, 240)).save(tmp_path / f"images/c{view}/{time}.png")
            pose = ring[(view + 1 - time) % len(ring)].to_world @ OPENGL_TO_OPENCV
            frames.append({"file_path": f"images/c{view}/{time}.png", "time": time, "transform_matrix": pose.tolist()})
    header = {"w": 280, "h": 240, "fl_x": ring[0].lens.fx, "k1": -0.08, "k2": 0.01}
    (tmp_path / "transforms.json").write_text(json.dumps(header | {"frames": frames}))
    rig = read_rig(tmp_path)
    assert_same_cameras(rig, ring)
    np.testing.assert_allclose(rig.feeds[0].cameras[0].centre, ring[1].centre)
    del frames[0]["time"]
    (tmp_path / "transforms.json").write_text(json.dumps(header | {"frames": frames}))
    with pytest.raises(InputError, match="has no time"):
        read_rig(tmp_path)


def test_an_uncalibrated_camera_and_a_short_video_are_reported(rig_copy, ring):
    write_calibration(rig_copy, {f"cam{view}": camera for view, camera in enumerate(ring[:4])})
    rewrite_video(rig_copy / "videos/cam1.mp4", lambda images: images[:3])
    rig = read_rig(rig_copy)
    assert (len(rig.feeds), rig.frames) == (4, 3)
    assert "no camera for cam4" in rig.notices[0] and "3 to 4 frames" in rig.notices[1]


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda rig, ring: [(rig / f"videos/cam{view}.mp4").unlink() for view in range(3)], "needs 3"),
        (lambda rig, ring: write_toml(rig, ring, (240, 280)), "is 280×240, but its calibration has 240×280"),
        (lambda rig, ring: rewrite_video(rig / "videos/cam2.mp4", lambda v: [i[::2, ::2] for i in v]), "principal"),
        (lambda rig, ring: rewrite_video(rig / "videos/cam2.mp4", list, frame_rate=60), "one rate"),
        (lambda rig, ring: (rig / "videos/cam2.mp4").write_bytes(b"not a video"), "cam2.mp4 cannot be read"),
        (lambda rig, ring: (rig / "extri.yml").unlink(), "extri.yml"),
        (lambda rig, ring: (rig / "intri.yml").write_text("%YAML:1.0\n---\nK_cam0: [1, 2"), "intri.yml"),
        (lambda rig, ring: (rig / "intri.yml").unlink(), "no calibration"),
    ],
)
def test_what_cannot_be_put_right_gets_one_line(rig_copy, ring, damage, message):
    damage(rig_copy, ring)
    with pytest.raises(InputError, match=message) as raised:
        read_rig(rig_copy)
    assert "\n" not in str(raised.value)


@pytest.mark.parametrize(
    ("name", "cameras", "frames"), [("duet", 8, 48), ("trio", 6, 40), ("basketball", 16, 48), ("beam", 4, 100)]
)
def test_real_rigs(shared_data, name, cameras, frames):
    rig = read_rig(shared_data / "people" / name)
    assert (len(rig.feeds), rig.frames) == (cameras, frames)
    assert all(len(files) == frames for files in find_keypoints(rig))


def test_body_25_maps_to_coco(tmp_path):
    joints = np.column_stack([np.arange(25), np.zeros(25), np.ones(25)])
    (tmp_path / "0.json").write_text(json.dumps({"people": [{"pose_keypoints_2d": joints.ravel().tolist()}]}))
    [person] = read_keypoints(tmp_path / "0.json")
    left_shoulder, right_wrist, left_hip, right_ankle = person[[5, 10, 11, 16], 0] - 0.5
    assert (left_shoulder, right_wrist, left_hip, right_ankle) == (5, 4, 12, 11)


def test_keypoints_may_count_from_one_and_masks_may_skip_frames(rig_copy):
    for path in sorted((rig_copy / "keypoints/cam0").iterdir(), reverse=True):
        path.rename(path.with_name(f"cam0_{int(path.name[:6]) + 1}_keypoints.json"))
    rig = read_rig(rig_copy)
    assert find_keypoints(rig)[0][0].name == "cam0_1_keypoints.json"
    assert list(find_masks(rig)[0]) == [0, 3]


@pytest.mark.parametrize("mode", ["L", "P", "I;16", "RGB"])
def test_masks_in_any_mode(tmp_path, mode):
    numbers = np.array([[0, 1, 1], [2, 0, 2]], np.uint8)
    images = {
        "L": lambda: Image.fromarray(numbers * 100),
        "P": lambda: Image.fromarray(numbers).convert("P"),
        "I;16": lambda: Image.fromarray(numbers * np.uint16(1000)),
        "RGB": lambda: Image.fromarray(np.array([(0, 0, 0), (0, 0, 255), (255, 0, 0)], np.uint8)[numbers]),
    }
    images[mode]().save(tmp_path / "mask.png")
    np.testing.assert_array_equal(read_mask(tmp_path / "mask.png", (2, 3)), numbers)


@given(coefficients=st.lists(st.floats(-0.03, 0.03), min_size=8, max_size=8), count=st.sampled_from([0, 4, 5, 8, -4]))
def test_compiled_projection_matches_opencv(ring, coefficients, count):
    lens = replace(ring[0].lens.resized(70, 60), distortion=tuple(coefficients[: abs(count)]), fisheye=count < 0)
    camera = Camera(replace(lens, octic=coefficients[0] * (count == 5)), ring[0].to_world)
    pixels, depth = project(camera, POINTS)
    np.testing.assert_allclose(pixels, camera.project(POINTS)[0], atol=1e-3)
    np.testing.assert_allclose(lift(camera, pixels, depth), POINTS, atol=1e-3)


def test_points_behind_or_far_beside_a_camera_have_no_pixel(ring):
    local = np.array([[0, 0, -1, 1], [3.4, 0, 1, 1]])
    assert np.isnan(project(ring[0], (local @ ring[0].to_world.T)[:, :3])[0]).all()


def test_sampling_puts_pixel_centres_at_halves():
    values = sample(np.array([[0, 10], [20, 30]]), np.array([[0.5, 0.5], [1, 1], [1.5, 9], [np.nan, 0]]))
    np.testing.assert_array_equal(values, [0, 15, 30, np.nan])
