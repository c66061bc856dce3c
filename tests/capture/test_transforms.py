import json
import math
import shutil

import numpy as np
import pytest
from PIL import Image

from nerfstudio_onthego.capture.layouts import read_capture
from nerfstudio_onthego.capture.views import load_views
from nerfstudio_onthego.core.errors import InputError


@pytest.fixture
def folder(tiny_capture, tmp_path):
    return shutil.copytree(tiny_capture, tmp_path / "my capture é")


def edit(folder, change, encoding="utf-8"):
    header = json.loads((folder / "transforms.json").read_bytes())
    change(header)
    (folder / "transforms.json").write_text(json.dumps(header), encoding)


def each_frame(change):
    return lambda header: [frame.update(change(frame)) for frame in header["frames"]]


def names(photos):
    return [int(photo.name) for photo in photos]


def test_cameras_look_down_minus_z_of_the_stored_matrix(folder):
    stored = np.array(json.loads((folder / "transforms.json").read_text())["frames"][0]["transform_matrix"])
    pixel, depth = read_capture(folder).train[0].camera.project((stored @ (0.25, 0.5, -2, 1))[:3])
    np.testing.assert_allclose([*pixel, depth], (32 + 8, 24 - 16, 2))


SAME_CAPTURE = {
    "frames in another order": lambda header: header["frames"].reverse(),
    "backslashes": each_frame(lambda frame: {"file_path": ".\\" + frame["file_path"].replace("/", "\\")}),
    "no suffix": each_frame(lambda frame: {"file_path": frame["file_path"].removesuffix(".png")}),
    "false as text": lambda header: header.update(is_fisheye="false"),
    "three rows": each_frame(lambda frame: {"transform_matrix": frame["transform_matrix"][:3]}),
    "an angle alone": lambda header: [
        header.update(camera_angle_x=2 * math.atan(0.5)),
        *map(header.pop, ("w", "h", "fl_x")),
    ],
    "per-frame lens": lambda header: [header.update(fl_x=1), each_frame(lambda _: {"fl_x": 64})(header)],
    "calibrated at full size": lambda header: header.update(w=256.0, h=192.0, fl_x=256),
}


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
@pytest.mark.parametrize("change", SAME_CAPTURE.values(), ids=SAME_CAPTURE)
def test_other_spellings_give_the_same_capture(folder, change, encoding):
    before = read_capture(folder)
    edit(folder, change, encoding)
    after = read_capture(folder / "transforms.json")
    for ours, theirs in zip(after.train + after.test, before.train + before.test, strict=True):
        assert (ours.path, ours.camera.lens.fisheye) == (theirs.path, False)
        np.testing.assert_allclose(ours.camera.lens.matrix, theirs.camera.lens.matrix)
        np.testing.assert_allclose(ours.camera.to_world, theirs.camera.to_world)


def test_the_split_counts_frames_before_missing_files_are_dropped(folder):
    (folder / "split.json").write_text('{"clutter": [0, 1, 2, 3, 9], "extra": [4, 12]}')
    for gone in "0001", "0004":
        (folder / f"images/{gone}.png").unlink()
    capture = read_capture(folder)
    assert (names(capture.train), names(capture.test), capture.missing) == ([0, 2, 3, 9], [12], 2)
    assert len(capture.unused) == 9


def test_without_a_split_all_photos_train_and_filename_lists_are_one(folder):
    (folder / "split.json").unlink()
    assert names(read_capture(folder).train) == list(range(16))
    edit(folder, lambda header: header.update(val_filenames=["./images/0003.png"]))
    capture = read_capture(folder)
    assert names(capture.test) == [3]
    assert names(capture.train) == [0, 1, 2, *range(4, 16)]


def test_only_a_reduced_folder_is_present(folder):
    (folder / "images").rename(folder / "images_8")
    edit(folder, lambda header: header.update(w=515, h=387, fl_x=515))
    assert read_capture(folder).train[0].camera.lens.fx == pytest.approx(64)


def test_equal_stems_get_distinct_names(folder):
    (folder / "more").mkdir()
    shutil.copy(folder / "images/0000.png", folder / "more/0000.png")
    edit(folder, lambda header: header["frames"][-1].update(file_path="more/0000.png"))
    assert {"images_0000", "more_0000"} < {photo.name for photo in read_capture(folder).train}


@pytest.mark.parametrize(("white", "scale", "suffix"), [(255, 1, "png"), (1, 1, "png"), (255, 2, "jpg")])
def test_a_users_mask_hides_its_black_pixels(folder, white, scale, suffix):
    keep = np.ones((48, 64), bool)
    keep[10:20, 30:50] = False
    Image.fromarray(keep.repeat(scale, 0).repeat(scale, 1) * np.uint8(white)).save(folder / f"mask.{suffix}")
    edit(folder, lambda header: header["frames"][0].update(mask_path=f"mask.{suffix}"))
    masked, plain = load_views(read_capture(folder).train[:2])
    np.testing.assert_array_equal(masked.valid, keep)
    assert plain.valid.all()


FAULTS = {
    "no list of": lambda header: header.pop("frames"),
    "without a .file_path": lambda header: header["frames"][3].pop("file_path"),
    "0003.png is unusable: it has no 'transform_matrix'": lambda header: header["frames"][3].pop("transform_matrix"),
    "finite numbers": lambda header: header["frames"][3].update(transform_matrix=[[math.nan] * 4] * 4),
    "not a rotation": lambda header: header["frames"][3].update(transform_matrix=np.diag([1, 1, -1, 1]).tolist()),
    "neither fl_x": lambda header: header.pop("fl_x"),
    "calibrated for 48×64 pixels, but the file has 64×48": lambda header: header.update(w=48, h=64),
    "EQUIRECTANGULAR": lambda header: header.update(camera_model="EQUIRECTANGULAR"),
    "gone.png does not exist": lambda header: header["frames"][0].update(mask_path="gone.png"),
    "none exists": each_frame(lambda frame: {"file_path": frame["file_path"].replace("images/", "elsewhere/x")}),
    "in no frame": lambda header: header.update(train_filenames=["stranger.png"]),
    "names frame": lambda header: header["frames"].pop(),
    "leaves 1 photos": lambda header: header.update(train_filenames=["images/0000.png"]),
    "one spot": each_frame(lambda _: {"transform_matrix": np.eye(4).tolist()}),
    "past the limit": lambda header: header.update(frames=header["frames"] * 1300),
}


@pytest.mark.parametrize("message", FAULTS)
def test_faults_are_named_with_their_file(folder, message):
    edit(folder, FAULTS[message])
    with pytest.raises(InputError, match=message) as caught:
        read_capture(folder)
    assert str(folder) in str(caught.value)


def test_the_published_fox(shared_data):
    capture = read_capture(shared_data / "raw/fox")
    assert (len(capture.train), len(capture.test), capture.missing) == (50, 0, 17)
    assert capture.train[0].camera.lens.distortion == (0.0578421, -0.0805099, -0.000980296, 0.00015575, 0)
