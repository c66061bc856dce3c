"""One known scene, written in every layout. COLMAP's own library writes its files and says where its lenses project."""

import json
import shutil
import unicodedata
import zlib  # noqa: F401  (Loaded after pycolmap, zlib aborts the process.)

import numpy as np
import pycolmap
import pytest
from PIL import Image

from nerfstudio_onthego.capture.layouts import Unposed, read_capture, recognise
from nerfstudio_onthego.capture.model_points import model_points
from nerfstudio_onthego.core.cameras import Lens
from nerfstudio_onthego.core.errors import InputError
from nerfstudio_onthego.demo.capture import orbit_camera
from nerfstudio_onthego.plugin.cameras import from_nerfstudio, to_nerfstudio

WIDTH, HEIGHT = 160, 128
POSES = [orbit_camera(Lens(width=1, height=1, fx=1, fy=1, cx=0, cy=0), index / 20).to_world for index in range(6)]
POINTS = np.random.default_rng(0).uniform(-0.7, 0.7, (40, 3)) + np.array([0, 0, 0.7])
NAMES = [f"{index}.png" for index in range(6)]
VALUES = {"f": 150, "fx": 150, "fy": 155, "cx": 81, "cy": 63, "k": 0.05, "k0": 0.03, "k1": 0.05, "k2": -0.02}
VALUES |= {"k3": 0.01, "k4": 0.02, "k5": 0.01, "omega": 0.6, "alpha": 0.55, "beta": 1.1}


def colmap_lens(model="OPENCV", **values):
    lens = pycolmap.Camera.create_from_model_name(1, model, 1.0, WIDTH, HEIGHT)
    values = VALUES | ({"p1": 0.01, "p2": -0.02} if "OPENCV" in model else {}) | values
    lens.params = [values.get(name, 1e-4) for name in lens.params_info.split(", ")]
    return lens


def seen(lens, pose):
    return lens.img_from_cam((POINTS - pose[:3, 3]) @ pose[:3, :3])


def write_photos(folder, names=NAMES, reduction=1):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (WIDTH // reduction, HEIGHT // reduction)).save(folder / name)


def write_model(folder, *, text=False, names=NAMES, lens=None, poses=POSES, bend=lambda name, pixels: pixels):
    lens, model = lens or colmap_lens(), pycolmap.Reconstruction()
    model.add_camera_with_trivial_rig(lens)
    numbers = [90 - 7 * index for index in range(len(names))]
    for number, name, pose in zip(numbers, names, poses, strict=False):
        keypoints = np.r_[bend(name, seen(lens, pose)), [[1, 2]]]
        image = pycolmap.Image(name=name, keypoints=keypoints, camera_id=1, image_id=number)
        model.add_image_with_trivial_frame(image, pycolmap.Rigid3d(np.linalg.inv(pose)[:3]))
    for row, point in enumerate(POINTS):
        model.add_point3D(point, pycolmap.Track([pycolmap.TrackElement(number, row) for number in numbers]))
    folder.mkdir(parents=True, exist_ok=True)
    (model.write_text if text else model.write_binary)(folder)


def write_transforms(path, names):
    frames = [
        {"file_path": name, "transform_matrix": (pose * (1, -1, -1, 1)).tolist()}
        for name, pose in zip(names, POSES, strict=True)
    ]
    lens = {"w": WIDTH, "h": HEIGHT, "fl_x": 150, "fl_y": 155, "cx": 81, "cy": 63}
    path.write_text(json.dumps(lens | {"k1": 0.05, "k2": -0.02, "p1": 0.01, "p2": -0.02, "frames": frames}))


def rewrite(folder, change, encoding="utf-8", newline="\n"):
    for path in folder.glob("*.txt"):
        path.write_text(change(path.read_text()), encoding, newline=newline)


def assert_known_scene(photos, lens=None, tolerance=1e-6):
    assert len(photos) == len(POSES)
    for photo, pose in zip(photos, POSES, strict=True):
        pixels = photo.camera.project(POINTS)[0] * WIDTH / photo.camera.lens.width
        np.testing.assert_allclose(pixels, seen(lens or colmap_lens(), pose), atol=tolerance)


@pytest.mark.parametrize("text", [False, True], ids=["binary", "text"])
@pytest.mark.parametrize("place", ["sparse/0", "sparse", "colmap/sparse/0", ".", "sparse/3"])
def test_a_colmap_model_in_each_usual_place(tmp_path, place, text):
    write_model(tmp_path / place, text=text)
    write_photos(tmp_path / "images")
    for given in tmp_path, tmp_path / place:
        capture = read_capture(given)
        assert_known_scene(capture.train)
        assert sorted(model_points(capture.points_path, capture).tolist()) == sorted(POINTS.tolist())


@pytest.mark.parametrize("layout", ["colmap", "transforms"])
@pytest.mark.parametrize(
    ("listed", "saved", "reduction"),
    [
        ("{}.png", "images_8/{}.png", 8),
        ("{}.JPG", "images_4/{}.png", 4),
        ("{}.JPG", "Images/{}.jpg", 1),
        ("my café {}.png", unicodedata.normalize("NFD", "images/my café {}.png"), 1),
        ("left\\{}.png", "images_2/left/{}.png", 2),
        ("{}.heic", "images/{}.heic", 1),
        ("{}.png", "{}.png", 1),
    ],
)
def test_files_as_they_come(tmp_path, layout, listed, saved, reduction):
    pytest.importorskip("pillow_heif").register_heif_opener()
    names = [listed.format(index) for index in range(6)]
    write_photos(tmp_path, [saved.format(index) for index in range(6)], reduction)
    for stray in ".DS_Store", "._0.png", "Thumbs.db":
        (tmp_path / saved.format(0)).with_name(stray).write_bytes(b"\0\5\26")
    if layout == "colmap":
        write_model(tmp_path / "sparse/0", names=names, text=True)
    else:
        write_transforms(tmp_path / "Transforms.JSON", [f"./images/{name}" for name in names])
    assert_known_scene(read_capture(tmp_path).train)


def test_a_model_takes_the_photos_nearest_to_it(tmp_path):
    for place, photos in ("dense/sparse", "dense/images"), ("flat/sparse/0", "flat"):
        write_model(tmp_path / place)
        write_photos(tmp_path / photos)
    write_photos(tmp_path / "images")
    assert read_capture(tmp_path).train[0].path == tmp_path / "dense/images/0.png"
    assert read_capture(tmp_path / "flat").train[0].path == tmp_path / "flat/0.png"


def test_paths_of_another_machine(tmp_path):
    write_photos(tmp_path / "unzipped/images")
    write_transforms(tmp_path / "unzipped/transforms_train.json", [f"C:\\Users\\me\\shots\\{name}" for name in NAMES])
    assert_known_scene(read_capture(tmp_path).train)


def test_text_from_a_windows_editor_without_keypoints_or_points(tmp_path):
    write_model(tmp_path, text=True)
    write_photos(tmp_path / "images")
    (tmp_path / "points3D.txt").unlink()
    rewrite(
        tmp_path,
        lambda text: "\n".join(line * (len(line) < 500) for line in text.split("\n")).rstrip(),
        "utf-8-sig",
        "\r\n",
    )
    capture = read_capture(tmp_path)
    assert_known_scene(capture.train)
    assert model_points(tmp_path, capture).shape == (0, 3)


def test_the_largest_of_several_models_is_taken(tmp_path):
    write_model(tmp_path / "sparse/0", names=NAMES[:3])
    write_model(tmp_path / "sparse/1")
    write_photos(tmp_path / "images")
    assert_known_scene(read_capture(tmp_path).train)


@pytest.mark.parametrize("text", [False, True], ids=["binary", "text"])
@pytest.mark.parametrize("model", sorted(set(pycolmap.CameraModelId.__members__) - {"INVALID", "EQUIRECTANGULAR"}))
def test_every_lens_projects_as_in_colmap_and_survives_nerfstudio(tmp_path, model, text):
    write_model(tmp_path, lens=colmap_lens(model), text=text)
    write_photos(tmp_path / "images")
    photos = read_capture(tmp_path).train
    approximated = any(word in model for word in ("FOV", "PRISM", "DIVISION", "EUCM"))
    assert_known_scene(photos, colmap_lens(model), 0.05 if approximated else 1e-6)
    through = from_nerfstudio(to_nerfstudio([photos[0].camera]))
    np.testing.assert_allclose(through.project(POINTS)[0], seen(colmap_lens(model), POSES[0]), atol=0.05)


ROBUSTNERF = ["0clean0.png", "1extra0.png", "1extra1.png", "2clutter0.png", "2clutter1.png", "2clutter10.png"]


@pytest.mark.parametrize("text", [False, True], ids=["binary", "text"])
def test_robustnerf_and_seed_points_that_owe_nothing_to_test_photos(tmp_path, text):
    write_model(
        tmp_path / "sparse/0",
        names=ROBUSTNERF,
        text=text,
        bend=lambda name, pixels: pixels + 9 * ("clutter" not in name),
    )
    write_photos(tmp_path / "images", ROBUSTNERF)
    next(tmp_path.glob("sparse/0/points3D.*")).write_bytes(b"")
    capture = read_capture(tmp_path)
    assert (len(capture.unused), len(capture.test), len(capture.train)) == (1, 2, 3)
    assert_known_scene(capture.unused + capture.test + capture.train)
    np.testing.assert_allclose(model_points(capture.points_path, capture), POINTS, atol=1e-5)


@pytest.mark.parametrize(
    ("file", "content"),
    [("test_list.txt", "\ufeff10.png\r\n\r\n"), ("split.json", '{"clutter": [0, 2, 3, 4, 5], "extra": [1]}')],
)
def test_a_split_beside_a_colmap_model(tmp_path, file, content):
    names = ["1.png", "2.png", "3.png", "4 clutter.png", "5.png", "10.png"]
    write_model(tmp_path / "sparse", names=names)
    write_photos(tmp_path / "images", names)
    assert len(read_capture(tmp_path).train) == 6
    (tmp_path / file).write_text(content, "utf-8")
    capture = read_capture(tmp_path)
    assert [photo.path.name for photo in capture.train + capture.test] == names
    assert len(capture.test) == 1


@pytest.mark.parametrize("part", ["cameras", "images", "points3D"])
@pytest.mark.parametrize("damage", [lambda content: content[:-9], lambda content: b"\xff" * 99, lambda content: b""])
def test_a_damaged_binary_model_is_named(tmp_path, part, damage):
    write_model(tmp_path)
    write_photos(tmp_path / "images")
    (tmp_path / f"{part}.bin").write_bytes(damage((tmp_path / f"{part}.bin").read_bytes()))
    with pytest.raises(InputError, match=rf"{part}\.bin cannot be used"):
        model_points(tmp_path, read_capture(tmp_path))


TEXT_FAULTS = {
    "no camera model": lambda text: text.replace("OPENCV", "PANORAMA"),
    "has 8 values, but PINHOLE has fx, fy, cx, cy": lambda text: text.replace("OPENCV", "PINHOLE"),
    "no known camera": lambda text: text.replace("1 OPENCV", "2 OPENCV"),
    "followed by a line of keypoints": lambda text: "\n".join(line for line in text.split("\n") if len(line) < 500),
    "calibrated for 128×128": lambda text: text.replace("OPENCV 160", "OPENCV 128"),
    "no focal length": lambda text: "1 EQUIRECTANGULAR 160 128 160 128" if "OPENCV" in text else text,
    "no lens that nerfstudio has": lambda text: (
        "1 THIN_PRISM_FISHEYE 160 128 150 150 80 64 0 0 0 0 0 0 0.1 0" if "OPENCV" in text else text
    ),
}


@pytest.mark.parametrize("message", TEXT_FAULTS)
def test_faults_in_a_text_model(tmp_path, message):
    write_model(tmp_path, text=True)
    write_photos(tmp_path / "images")
    rewrite(tmp_path, TEXT_FAULTS[message])
    with pytest.raises(InputError, match=message):
        read_capture(tmp_path)


def test_photos_and_videos_without_poses_are_recognised(tmp_path):
    folder = tmp_path / "card/DCIM/100APPLE"
    write_photos(folder, ["IMG_10.JPG", "img_9.jpeg", "IMG_11.png"])
    for name in "IMG_10.MOV", "._IMG_10.JPG", "IMG_10.AAE":
        (folder / name).touch()
    assert [path.name for path in recognise(tmp_path / "card").files] == ["img_9.jpeg", "IMG_10.JPG", "IMG_11.png"]
    (tmp_path / "card/outputs").mkdir()
    (tmp_path / "card/DCIM/101APPLE").mkdir()
    with pytest.raises(InputError, match="folders such as 100APPLE and 101APPLE"):
        recognise(tmp_path / "card")
    (folder / "IMG_11.png").unlink()
    assert recognise(folder) == recognise(folder / "IMG_10.MOV") == Unposed((folder / "IMG_10.MOV",))
    shutil.copy(folder / "IMG_10.MOV", folder / "other.mp4")
    with pytest.raises(InputError, match="Pass --data the video"):
        recognise(folder)
    with pytest.raises(InputError, match="neither a video nor a transforms file"):
        recognise(folder / "IMG_10.JPG")
    (tmp_path / "empty").mkdir()
    with pytest.raises(InputError, match="no poses, no video and fewer than 3 photos"):
        recognise(tmp_path / "empty")
